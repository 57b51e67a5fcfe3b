"""Old names, until their last user has switched."""

# mypy: implicit-reexport
from mpiwhy.analysis.coverage import missing_ranks

gaps = missing_ranks
