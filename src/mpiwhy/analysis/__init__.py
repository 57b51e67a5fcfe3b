"""What the measurements of a run show: who queued, waited or went first, and why."""
