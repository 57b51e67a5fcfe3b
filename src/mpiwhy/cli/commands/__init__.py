"""One module for each command of `mpiwhy`."""
