"""Great Expectations, run in SQL on a run's working tables."""
