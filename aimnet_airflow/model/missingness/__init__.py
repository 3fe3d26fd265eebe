"""Whether a NULL is a gap, a fact or doubtful."""
