"""Intervals, and comparisons of attacks on the same images."""
