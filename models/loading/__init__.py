"""Reads users' model files, and makes sense of what their models return."""
