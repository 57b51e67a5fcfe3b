"""Decides how ranks and threads should be laid out on CPUs."""
