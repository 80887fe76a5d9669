"""Intervals, a model's robust accuracy, and comparisons of attacks or models on the same images."""
