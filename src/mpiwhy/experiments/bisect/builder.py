"""Builds a commit in the worktree, and runs the command on it."""

import os
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from mpiwhy import wording
from mpiwhy.errors import UserError
from mpiwhy.experiments.bisect.git import GitError
from mpiwhy.experiments.bisect.paths import Relocation, is_binary
from mpiwhy.experiments.bisect.worktree import Worktree
from mpiwhy.experiments.command_lines import in_a_shell
from mpiwhy.experiments.job_input import JobInput, UnequalInput
from mpiwhy.experiments.measurement import measure
from mpiwhy.experiments.runs import Terms, bare_run
from mpiwhy.results.metrics import Traits

FIRST_BUILD_LIMIT_S = 86_400.0
SHORTEST_BUILD_LIMIT_S = 600.0
BUILD_PATIENCE = 10  # times the first build


class Untestable(Exception):
    """Its text says why, worded to follow a commit's name."""


class Tester(Protocol):
    """What a bisection needs of a machine, real or simulated. Both may raise Untestable."""

    def prepare(self, commit: str) -> None: ...
    def run(self, limit_s: float | None) -> Traits: ...


@dataclass(frozen=True)
class Recipe:
    command: list[str]
    build: str | None = None
    is_incremental: bool = False
    linked: list[Path] = field(default_factory=list)  # from the checkout's root
    build_limit_s: float | None = None
    hang_after_s: float | None = None
    job_input: JobInput = field(default_factory=JobInput)  # the command's; a build has none


class Workshop:
    def __init__(
        self, tree: Worktree, recipe: Recipe, logs: Path, say: Callable[[str], None]
    ) -> None:
        self._tree, self._recipe, self._logs, self._say = tree, recipe, logs, say
        self._relocation = Relocation(tree.repository, tree.path, os.environ)
        self._build_limit_s = recipe.build_limit_s
        # The first commit settles these, so that a later one cannot pass on the user's files.
        self._for_the_build: list[Path] | None = None
        self._for_the_command: list[Path] | None = None
        self._commit = ""
        self._steps = 0

    @property
    def borrowed(self) -> list[Path]:
        return list(dict.fromkeys([*(self._for_the_build or []), *(self._for_the_command or [])]))

    def _next_place(self, kind: str) -> Path:
        self._steps += 1
        return self._logs / f"{self._steps:03}-{self._commit[:10]}-{kind}"

    def _build(self, line: str) -> None:
        relocation, log = self._relocation, Path(f"{self._next_place('build')}.log")
        if self._for_the_build is None:
            named = relocation.missing([line])
            self._for_the_build = [path for path in named if not relocation.could_be_built(path)]
        for path in self._for_the_build:
            relocation.borrow(path)
        limit_s = self._build_limit_s or FIRST_BUILD_LIMIT_S
        with chdir(relocation.directory):
            timing = bare_run(
                in_a_shell(relocation.moved(line)), log, relocation.variables(), limit_s
            )
        if timing.status != 0:
            late = f" within {wording.duration(limit_s)}" * (timing.status is None)
            raise Untestable(f"does not build{late}; see {os.path.relpath(log)}")
        usual_s = max(SHORTEST_BUILD_LIMIT_S, BUILD_PATIENCE * timing.seconds)
        self._build_limit_s = self._build_limit_s or usual_s

    def _supply_the_command(self) -> None:
        if self._for_the_command is None:
            self._for_the_command = self._relocation.missing(self._recipe.command)
            if self.borrowed:
                names = wording.series(map(str, self.borrowed))
                self._say(f"Taken from your checkout, for the commits that lack them: {names}")
            if absent := sorted(self._tree.absent_submodules):
                self._say(f"Empty, as in your checkout: the submodules {wording.series(absent)}")
        for path in self._for_the_command:
            if is_binary(own := self._tree.path / path) and not own.is_symlink():
                raise UserError(
                    f"Commit {self._commit[:10]} builds {path}, but GOOD does not, and ran yours.",
                    "Name a GOOD that builds it, or change --build.",
                    1,
                )
            self._relocation.borrow(path)

    def prepare(self, commit: str) -> None:
        self._commit = commit
        try:
            self._tree.check_out(commit, clean=not self._recipe.is_incremental)
            self._relocation.directory.mkdir(parents=True, exist_ok=True)
            for path in self._recipe.linked:
                self._relocation.borrow(path, link=True)
            if self._recipe.build:
                self._build(self._recipe.build)
            self._supply_the_command()
        except (GitError, OSError) as error:
            reason = error.problem if isinstance(error, GitError) else error
            raise Untestable(f"cannot be checked out: {reason}") from error

    def run(self, limit_s: float | None) -> Traits:
        argv = [self._relocation.moved(word) for word in self._recipe.command]
        place, variables = self._next_place("run"), self._relocation.variables()
        terms = Terms(self._recipe.job_input, self._recipe.hang_after_s, self._say)
        try:
            with chdir(self._relocation.directory):
                return measure(argv, place, limit_s, terms, variables)
        except UnequalInput:
            raise  # no fault of this commit
        except UserError as error:
            raise Untestable(f"cannot be run: {error.problem.rstrip('.')}") from error
