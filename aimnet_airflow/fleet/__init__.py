"""Many tables at once: a file of patterns, dbt's manifest, and pruning."""
