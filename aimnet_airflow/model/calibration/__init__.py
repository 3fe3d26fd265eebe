"""Held-out cells, and the honest probabilities that are measured on them."""
