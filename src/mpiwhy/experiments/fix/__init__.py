"""Searches for a faster launch line."""
