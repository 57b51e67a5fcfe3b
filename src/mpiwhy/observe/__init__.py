"""Starts the command and records what its ranks and their node do."""
