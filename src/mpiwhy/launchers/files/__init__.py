"""The files that launchers read, and the mistakes in them."""
