"""Reads the models and images that users bring."""
