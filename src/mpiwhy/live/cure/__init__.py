"""Repairs the ranks of a node while they run."""
