"""One module for each attack. Each registers itself when it is imported."""
