"""One self-contained HTML page for each run, and an index of them."""
