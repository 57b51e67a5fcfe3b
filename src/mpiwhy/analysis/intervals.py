"""Old names, until their last user has switched."""

# ruff: noqa: F401
# mypy: implicit-reexport
from mpiwhy.analysis.sched import Interval, Window
