"""The check that a rank makes of itself as it starts, with the code of `mpiwhy check`."""
