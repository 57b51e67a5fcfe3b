"""The hardware of a node."""
