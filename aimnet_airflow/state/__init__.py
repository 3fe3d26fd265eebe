"""What runs keep in the warehouse: bookkeeping, models and their own working tables."""
