"""Runs cells in other processes and on other machines."""
