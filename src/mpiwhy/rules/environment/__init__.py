"""Rules on the launcher, its settings and the job's output."""
