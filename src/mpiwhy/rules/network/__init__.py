"""Rules on how ranks reach each other."""
