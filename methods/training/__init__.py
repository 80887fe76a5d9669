"""Training of the networks that attacks bring with them."""
