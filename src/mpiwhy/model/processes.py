"""Old names, until their last user has switched."""

# ruff: noqa: F401
# mypy: implicit-reexport
from mpiwhy.model.run import Frames, StackSnapshot
