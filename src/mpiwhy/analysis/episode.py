"""Old names, until their last user has switched."""

# ruff: noqa: F401
# mypy: implicit-reexport
from mpiwhy.analysis.contention import Cause, Contention
