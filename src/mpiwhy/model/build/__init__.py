"""Builds the model of a run from its recording."""
