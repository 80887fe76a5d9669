"""Attacks a model that the user names, on the user's images. `benchmark/api.py` joins these parts."""
