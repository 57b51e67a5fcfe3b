"""Old names, until their last user has switched."""

# ruff: noqa: F401
# mypy: implicit-reexport
from mpiwhy.analysis.exit_status import (
    BadEnd,
    Ending,
    bad_ends,
    is_the_command,
    left_running,
    outlived_interruption,
)

Way = Ending
