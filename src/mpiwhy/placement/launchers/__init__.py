"""The masks that each launcher would give, worked out without running it."""
