"""Runs the lines of a search, observed or bare, and keeps their output."""

import os
import shutil
import sys
import sysconfig
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from mpiwhy.errors import UserError
from mpiwhy.experiments.runs import Timing, bare_run, observed_run
from mpiwhy.model.build import build_run
from mpiwhy.recording.directories import read_directories
from mpiwhy.report.result import Result
from mpiwhy.rules import foreign_load
from mpiwhy.rules.candidates import Candidate, Line, candidates_for
from mpiwhy.rules.scene import Scene


@dataclass(frozen=True)
class Observation:
    timing: Timing
    result: Result | None
    candidates: list[Candidate] = field(default_factory=list)

    @property
    def had_neighbours(self) -> bool:
        findings = self.result.findings if self.result else []
        return any(finding.rule == foreign_load.NAME for finding in findings)


class Runner(Protocol):
    """What a search needs of a machine, real or simulated."""

    last_output: str

    def now(self) -> float: ...
    def observe(self, line: Line, limit_s: float | None) -> Observation: ...
    def time(self, line: Line, limit_s: float) -> Timing: ...


def _mpiwhy() -> list[str]:
    """This installation, by the shortest name that a shell will find it under."""
    script, on_path = os.path.join(sysconfig.get_path("scripts"), "mpiwhy"), shutil.which("mpiwhy")
    if not os.path.exists(script):
        return [sys.executable, "-P", "-m", "mpiwhy"]
    return ["mpiwhy" if on_path and os.path.samefile(on_path, script) else script]


def whole_argv(line: Line) -> list[str]:
    """As the user will run it."""
    return [*_mpiwhy(), "run", "--cure", "--", *line.argv] if line.under_cure else line.argv


class RealRunner:
    def __init__(self, directory: Path) -> None:
        self.last_output = ""
        self._directory = directory
        self._runs = 0

    def _next_place(self) -> Path:
        self._runs += 1
        place = self._directory / f"run-{self._runs:02}"
        self.last_output = f"{place}.log"
        return place

    def now(self) -> float:
        return time.monotonic()

    def observe(self, line: Line, limit_s: float | None) -> Observation:
        place, started = self._next_place(), self.now()
        outcome = observed_run(line.argv, place, line.env, limit_s, ["--cure"] * line.under_cure)
        if not (result := outcome.result):
            return Observation(Timing(self.now() - started, None), None)
        if outcome.stopped:
            return Observation(Timing(result.wall_s, None), result)
        if not result.recording:
            step = "Check that there is room, or name another directory with --out DIR."
            raise UserError(f"The recording {place} could not be stored.", step, 1)
        scene = Scene(build_run(read_directories([str(place)])))
        status = -result.signal if result.signal else result.exit_code
        return Observation(Timing(result.wall_s, status), result, candidates_for(scene, line))

    def time(self, line: Line, limit_s: float) -> Timing:
        self._next_place()
        return bare_run(whole_argv(line), Path(self.last_output), line.env, limit_s)
