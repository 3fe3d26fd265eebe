"""Data-quality alerts: what is measured, the rules, and each alert's life."""
