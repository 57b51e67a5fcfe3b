"""The JSON of the commands that make several runs, or none."""
