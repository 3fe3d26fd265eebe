"""Row rules: learnt from the observed rows, and obeyed by the filled ones."""
