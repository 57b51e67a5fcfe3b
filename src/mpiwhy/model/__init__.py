"""A recording, understood: jobs, ranks, threads and nodes."""
