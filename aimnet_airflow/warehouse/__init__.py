"""Databases behind one small interface. Each engine's quirks live in its own file."""
