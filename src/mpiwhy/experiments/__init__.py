"""Several runs of a command, and their statistics."""
