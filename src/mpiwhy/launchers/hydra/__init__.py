"""Hydra, the mpiexec of MPICH."""
