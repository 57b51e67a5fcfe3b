"""Open MPI's mpirun."""
