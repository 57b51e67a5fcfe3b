"""Old names, until their last user has switched."""

# ruff: noqa: F401
# mypy: implicit-reexport
from mpiwhy.analysis.sched import Usage, spins_without_yielding, usage_between
