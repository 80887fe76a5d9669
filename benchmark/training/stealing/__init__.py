"""Trains a DaST substitute against a target, and keeps the account of it."""
