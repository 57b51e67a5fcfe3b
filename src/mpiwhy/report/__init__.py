"""The result of judging a run, and one module for each way to show it."""
