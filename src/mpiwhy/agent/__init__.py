"""The agent of a node: it finds the ranks, measures them, and writes the recording."""
