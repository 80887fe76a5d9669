"""The protocol by which a classifier is asked, and all that wraps it."""
