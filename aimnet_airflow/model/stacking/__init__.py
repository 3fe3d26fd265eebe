"""Combine the predictors' distributions, with weights learnt on held-out cells."""
