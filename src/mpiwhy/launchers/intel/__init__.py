"""Intel MPI's mpirun."""
