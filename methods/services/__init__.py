"""Classifiers behind HTTP: one transport, and a dialect for each protocol."""
