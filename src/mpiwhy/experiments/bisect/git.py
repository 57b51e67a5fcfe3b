"""The user's repository, which is only read."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mpiwhy.errors import UserError
from mpiwhy.results.schemas.bisect import Commit

# Set inside hooks and aliases. They would aim a command in the worktree at the user's checkout.
LOCATING_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_SETTINGS = (
    *("core.hooksPath=/dev/null", "core.fsmonitor=false", "core.sparseCheckout=false"),
    *("submodule.recurse=false", "log.showSignature=false", "gc.auto=0"),
)


class GitError(UserError):
    pass


def git(place: Path, *arguments: str, variables: Mapping[str, str] | None = None) -> str:
    env = {name: value for name, value in os.environ.items() if name not in LOCATING_VARIABLES}
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", **(variables or {})}
    argv = ["git", "-C", str(place), *(f for each in _SETTINGS for f in ("-c", each)), *arguments]
    try:
        done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise UserError(f"Could not run git: {error.strerror}.", "Install git.") from error
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split()) or "it gave no reason"
        raise GitError(f"git {arguments[0]} failed: {said}", "Check the repository.", 1)
    return os.fsdecode(done.stdout).removesuffix("\n")


@dataclass(frozen=True)
class Repository:
    root: Path
    here: Path  # the working directory, from the root

    @classmethod
    def around(cls, directory: Path) -> "Repository":
        try:
            root = Path(git(directory, "rev-parse", "--show-toplevel")).resolve()
        except GitError as error:
            raise UserError(error.problem, "Run mpiwhy bisect inside a git checkout.") from error
        return cls(root, directory.resolve().relative_to(root))

    def resolve(self, name: str) -> str:
        try:
            # In two steps, since a suffix would become part of a search such as `:/text`.
            named = git(self.root, "rev-parse", "--verify", "--end-of-options", name)
            return git(self.root, "rev-parse", "--verify", f"{named.lstrip('^')}^{{commit}}")
        except GitError as error:
            step = (
                "Name a commit, a tag or a branch. A shallow clone needs `git fetch --unshallow`."
            )
            raise UserError(f"'{name}' is no commit of this repository.", step) from error

    def describe(self, commit: str) -> Commit:
        told = git(
            self.root,
            "log",
            "-1",
            "--encoding=UTF-8",
            "--format=%P%x00%an%x00%as%x00%s",
            commit,
            "--",
        )
        parents, author, date, subject = os.fsencode(told).decode(errors="replace").split("\0", 3)
        return Commit(commit, subject, author, date, parents.split())

    def merge_bases(self, one: str, other: str) -> list[str]:
        try:
            return git(self.root, "merge-base", "--all", one, other).split()
        except GitError:
            return []

    def between(self, goods: list[str], bad: str) -> list[str]:
        """Those that can be the first bad one, newest first."""
        return git(self.root, "rev-list", "--topo-order", bad, "--not", *goods, "--").split()

    def is_dirty(self) -> bool:
        return bool(git(self.root, "status", "--porcelain", "--untracked-files=no"))
