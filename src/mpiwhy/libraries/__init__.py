"""What is known of MPI libraries and thread pools."""
