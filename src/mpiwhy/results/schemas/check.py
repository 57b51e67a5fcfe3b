"""What `check` predicts for a launch line. As JSON, this is the output of its `--json`."""

from msgspec import Struct

from mpiwhy.recording.records import Gap
from mpiwhy.results.run import FORMAT, Gate, Version
from mpiwhy.results.schemas.plan import MachineResult, Placed
from mpiwhy.rules.finding import Finding


class CheckResult(Struct, kw_only=True):
    format: int = FORMAT
    command: list[str]
    launcher: Version | None
    machine: MachineResult
    not_observed: list[Gap]
    refused: bool = False  # the launcher would not start the job
    ranks: int | None = None
    host: str | None = None  # the one that was judged
    placement: list[Placed] = []
    pools: list[str] = []
    yields: bool | None = None
    findings: list[Finding] = []
    gates: list[Gate] = []
