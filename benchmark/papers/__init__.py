"""The two papers as data: cells, published figures, claims, and the verdicts on them."""
