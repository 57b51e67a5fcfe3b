"""Builds a commit in the worktree, and runs the command on it."""

import os
from contextlib import chdir
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from mpiwhy import wording
from mpiwhy.errors import UserError
from mpiwhy.experiments.bisect.git import GitError, Worktree
from mpiwhy.experiments.bisect.paths import Relocation, is_binary
from mpiwhy.experiments.job_input import UnequalInput
from mpiwhy.experiments.runner import Runner, in_a_shell
from mpiwhy.results.run_metrics import RunMetrics, read_metrics

FIRST_BUILD_LIMIT_S = 86_400.0
SHORTEST_BUILD_LIMIT_S = 600.0
BUILD_PATIENCE = 10  # times the first build


class Untestable(Exception):
    """Its text says why, worded to follow a commit's name."""


class Tester(Protocol):
    """What a bisection needs of a machine, real or simulated. Both may raise Untestable."""

    def prepare(self, commit: str) -> None: ...
    def run(self, limit_s: float | None) -> RunMetrics: ...


@dataclass(kw_only=True)
class Builder:
    tree: Worktree
    runner: Runner  # of the command; its directory is absolute, as the runs leave ours
    command: list[str]
    build: str | None = None
    is_incremental: bool = False
    linked: list[Path] = field(default_factory=list)  # from the checkout's root
    build_limit_s: float | None = None

    def __post_init__(self) -> None:
        self._relocation = Relocation(self.tree.repository, self.tree.path, os.environ)
        # The first commit settles these, so that a later one cannot pass on the user's files.
        self._for_the_build: list[Path] | None = None
        self._for_the_command: list[Path] | None = None
        self._commit = ""
        self._steps = 0

    @property
    def borrowed(self) -> list[Path]:
        return list(dict.fromkeys([*(self._for_the_build or []), *(self._for_the_command or [])]))

    def _next_name(self, kind: str) -> str:
        self._steps += 1
        return f"{self._steps:03}-{self._commit[:10]}-{kind}"

    def _build(self, line: str) -> None:
        relocation, name = self._relocation, self._next_name("build")
        if self._for_the_build is None:
            named = relocation.missing([line])
            self._for_the_build = [path for path in named if not relocation.could_be_built(path)]
        for path in self._for_the_build:
            relocation.borrow(path)
        limit_s = self.build_limit_s or FIRST_BUILD_LIMIT_S
        argv = in_a_shell(relocation.moved(line))
        runner = Runner(self.runner.directory)  # without the command's input
        with chdir(relocation.directory):
            build = runner.run_bare(argv, name, relocation.variables(), limit_s)
        if build.status != 0:
            late = f" within {wording.duration(limit_s)}" if build.status is None else ""
            raise Untestable(f"does not build{late}; see {os.path.relpath(build.output)}")
        usual_s = max(SHORTEST_BUILD_LIMIT_S, BUILD_PATIENCE * build.seconds)
        self.build_limit_s = self.build_limit_s or usual_s

    def _supply_the_command(self) -> None:
        say = self.runner.say
        if self._for_the_command is None:
            self._for_the_command = self._relocation.missing(self.command)
            if self.borrowed:
                names = wording.series(map(str, self.borrowed))
                say(f"Commits that lack these files get them from your checkout: {names}")
            if absent := sorted(self.tree.absent_submodules):
                say(f"These submodules stay empty, as in your checkout: {wording.series(absent)}")
        for path in self._for_the_command:
            if is_binary(own := self.tree.path / path) and not own.is_symlink():
                raise UserError(
                    f"Commit {self._commit[:10]} builds {path}, but GOOD does not and used yours.",
                    "Name a GOOD that builds it, or change --build.",
                    1,
                )
            self._relocation.borrow(path)

    def prepare(self, commit: str) -> None:
        self._commit = commit
        try:
            self.tree.check_out(commit, clean=not self.is_incremental)
            self._relocation.directory.mkdir(parents=True, exist_ok=True)
            for path in self.linked:
                self._relocation.borrow(path, link=True)
            if self.build:
                self._build(self.build)
            self._supply_the_command()
        except (GitError, OSError) as error:
            reason = error.problem if isinstance(error, GitError) else error
            raise Untestable(f"cannot be checked out: {reason}") from error

    def run(self, limit_s: float | None) -> RunMetrics:
        argv = [self._relocation.moved(word) for word in self.command]
        name, variables = self._next_name("run"), self._relocation.variables()
        try:
            with chdir(self._relocation.directory):
                outcome = self.runner.observe(argv, name, variables, limit_s)
            return read_metrics(outcome.recording())
        except UnequalInput:
            raise  # no fault of this commit
        except UserError as error:
            raise Untestable(f"cannot be run: {error.problem.rstrip('.')}") from error
