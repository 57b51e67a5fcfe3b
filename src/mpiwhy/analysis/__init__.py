"""What the measurements of a run show: who queued, waited or failed first, and why."""
