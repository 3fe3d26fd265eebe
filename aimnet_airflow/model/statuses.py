"""What became of a NULL. It imports nothing, so that any part of the program may name these."""

WITHHELD = ("low_confidence", "not_applicable", "needs_review", "rejected")
STATUSES = ("imputed", *WITHHELD)
