"""All knowledge of launchers, MPI libraries and thread pools."""
