"""Rules on jobs that hang or die."""
