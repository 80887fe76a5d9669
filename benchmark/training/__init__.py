"""Trains networks, and says beforehand what that costs."""
