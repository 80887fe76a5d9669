"""Attacks, and the oracle and threat model that they work within."""
