"""Turns a result into a pass or a failure. What was not observed does not pass."""
