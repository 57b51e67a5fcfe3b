"""Finds the commit that made a job worse."""
