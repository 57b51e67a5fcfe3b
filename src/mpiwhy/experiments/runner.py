"""Runs the lines of a search, observed or bare, and keeps their output."""

import os
import shutil
import sysconfig
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from mpiwhy.entry import own_command
from mpiwhy.errors import UserError
from mpiwhy.experiments.fix.candidates import Candidate, Line, candidates_for
from mpiwhy.experiments.runs import Terms, Timing, bare_run, environment_with, observed_run
from mpiwhy.launchers.settings import steering
from mpiwhy.model.build.run import build_run
from mpiwhy.recording.directories import read_directories
from mpiwhy.recording.secrets import Secrets
from mpiwhy.results.run import Result
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.cpu import foreign_load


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
        return own_command(os.environ)
    return ["mpiwhy" if on_path and os.path.samefile(on_path, script) else script]


def whole_argv(line: Line) -> list[str]:
    """As the user will run it."""
    return [*_mpiwhy(), "run", "--cure", "--", *line.argv] if line.under_cure else line.argv


def _with_real_values(candidates: list[Candidate], line: Line) -> list[Candidate]:
    """They are made from a recording of `line`. Masking the same things in the same order as its
    writer did gives the same variables."""
    env = environment_with(line.env)
    secrets = Secrets(env)
    secrets.masked([line.argv, steering(env)])

    def restored(variables: Mapping[str, str | None]) -> dict[str, str | None]:
        return {name: value and secrets.restored(value) for name, value in variables.items()}

    real = []
    for each in candidates:
        argv, variables = [*map(secrets.restored, each.line.argv)], each.variables
        changed = replace(each.line, argv=argv, env=restored(each.line.env))
        real.append(replace(each, line=changed, variables=variables and restored(variables)))
    return real


class RealRunner:
    def __init__(self, directory: Path, terms: Terms, timeout_s: float | None) -> None:
        self._terms, self._timeout_s = terms, timeout_s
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
        limit_s = min(filter(None, (limit_s, self._timeout_s)), default=None)
        options = ["--cure"] if line.under_cure else []
        outcome = observed_run(line.argv, place, line.env, limit_s, options, self._terms)
        if not (result := outcome.result):
            return Observation(Timing(self.now() - started, None), None)
        if outcome.stopped:
            return Observation(Timing(result.wall_s, None), result)
        if not result.recording:
            step = "Check that there is room, or name another directory with --out DIR."
            raise UserError(f"The recording {place} could not be stored.", step, 1)
        scene = RuleContext(build_run(read_directories([str(place)])))
        status = -result.signal if result.signal else result.exit_code
        candidates = _with_real_values(candidates_for(scene, line), line)
        return Observation(Timing(result.wall_s, status), result, candidates)

    def time(self, line: Line, limit_s: float) -> Timing:
        self._next_place()
        limit_s = min(limit_s, self._timeout_s or limit_s)
        return bare_run(whole_argv(line), Path(self.last_output), line.env, limit_s, self._terms)
