"""Where the run phase went, and who waited for whom. docs/time.md has the method."""
