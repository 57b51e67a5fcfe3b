"""Judges a launch before it runs, or as it starts."""
