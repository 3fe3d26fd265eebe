"""The shadow table: its columns, and how a run replaces its rows."""
