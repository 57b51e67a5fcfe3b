"""Rules on the start and the end of a job."""
