"""Observed cells, measured against the rest of their rows."""
