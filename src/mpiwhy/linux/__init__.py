"""Reads what Linux tells of processes, cgroups, sockets and executables."""
