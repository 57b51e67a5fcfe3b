"""Runs a job at several sizes, and fits how it grows."""
