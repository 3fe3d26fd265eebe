"""The predictors. Each gives a distribution for a cell; `base.py` has their interface."""
