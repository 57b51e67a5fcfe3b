"""Rules on where the run phase went."""
