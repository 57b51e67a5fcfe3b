"""Old names, until their last user has switched."""

# mypy: implicit-reexport
from mpiwhy.analysis.delays import Delay
from mpiwhy.model.run import Run


def without_those_of_tools(run: Run, delays: list[Delay]) -> list[Delay]:
    return delays
