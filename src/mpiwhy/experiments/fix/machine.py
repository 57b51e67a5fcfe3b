"""Runs the lines of a search on this machine."""

import os
import shutil
import sysconfig
import time
from dataclasses import replace
from itertools import count
from typing import Protocol

from mpiwhy.experiments.fix.candidates import Candidate, Line, candidates_for
from mpiwhy.experiments.runner import Outcome, Runner, Variables, environment_with
from mpiwhy.launchers.settings import steering
from mpiwhy.model.build.run import build_run
from mpiwhy.recording.reader import read_directories
from mpiwhy.recording.secrets import Secrets
from mpiwhy.rules.context import RuleContext
from mpiwhy.supervisor.start.command import own_command


class Machine(Protocol):
    """What a search needs of a machine, real or simulated."""

    def now(self) -> float: ...
    def time(self, line: Line, limit_s: float) -> Outcome: ...
    def observe(self, line: Line, limit_s: float | None) -> tuple[Outcome, list[Candidate]]:
        """And the changes that this run suggests."""


class RealMachine:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._names = (f"run-{number:02}" for number in count(1))

    def now(self) -> float:
        return time.monotonic()

    def time(self, line: Line, limit_s: float) -> Outcome:
        return self._runner.run_bare(whole_argv(line), next(self._names), line.env, limit_s)

    def observe(self, line: Line, limit_s: float | None) -> tuple[Outcome, list[Candidate]]:
        options = ["--cure"] if line.under_cure else []
        outcome = self._runner.observe(line.argv, next(self._names), line.env, limit_s, options)
        if outcome.stopped or not outcome.result:
            return outcome, []
        context = RuleContext(build_run(read_directories([outcome.recording()])))
        return outcome, _with_real_values(candidates_for(context, line), line)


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

    def restored(variables: Variables) -> dict[str, str | None]:
        return {name: value and secrets.restored(value) for name, value in variables.items()}

    real = []
    for each in candidates:
        argv, variables = [*map(secrets.restored, each.line.argv)], each.variables
        changed = replace(each.line, argv=argv, env=restored(each.line.env))
        real.append(replace(each, line=changed, variables=variables and restored(variables)))
    return real
