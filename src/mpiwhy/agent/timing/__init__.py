"""Turns the probe's timers into records."""
