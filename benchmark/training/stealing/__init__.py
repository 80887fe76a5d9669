"""Trains a substitute against a target, by DaST or by replay, and keeps the account of it."""
