"""A git worktree of mpiwhy's own, in which commits are built and run."""

import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mpiwhy.experiments.bisect.git import GitError, Repository, git

_SUBMODULE_MODE = "160000"


class Worktree:
    def __init__(self, repository: Repository, path: Path, git_directory: Path) -> None:
        self.repository = repository
        self.path = path
        self.absent_submodules: set[str] = set()
        self.git_directory = git_directory

    def _git(self, *arguments: str, place: Path | None = None) -> str:
        """Never left to find its repository: above a damaged worktree lies the user's."""
        directory = place / ".git" if place else self.git_directory
        variables = {"GIT_DIR": str(directory), "GIT_WORK_TREE": str(place or self.path)}
        return git(place or self.path, *arguments, variables=variables)

    def check_out(self, commit: str, clean: bool, submodule: Path | None = None) -> None:
        """Submodules come from the user's copies of them, so nothing is fetched."""
        self._git("checkout", "--quiet", "--force", "--detach", commit, place=submodule)
        if clean:
            self._git("clean", "-ffdxq", place=submodule)
        for entry in self._git("ls-tree", "-rz", commit, place=submodule).split("\0"):
            if entry.startswith(_SUBMODULE_MODE):
                facts, _, name = entry.partition("\t")
                inner = (submodule or self.path) / name
                source = self.repository.root / inner.relative_to(self.path)
                if not (source / ".git").exists():
                    self.absent_submodules.add(str(inner.relative_to(self.path)))
                    continue
                if not (inner / ".git").exists():
                    git(
                        self.path,
                        "clone",
                        "--quiet",
                        "--shared",
                        "--no-checkout",
                        str(source),
                        str(inner),
                    )
                self.check_out(facts.split()[2], clean, inner)


def _remove(repository: Repository, path: Path) -> None:
    """`git worktree prune` would also forget the user's worktrees on disks that are not mounted."""
    for folder, inner, _ in os.walk(path):  # some builds leave directories that are read-only
        for each in (os.path.join(folder, name) for name in inner):
            if not os.path.islink(each):
                with suppress(OSError):
                    os.chmod(each, 0o700)
    shutil.rmtree(path, ignore_errors=True)
    with suppress(GitError):
        git(repository.root, "worktree", "remove", "--force", "--force", str(path))


@contextmanager
def worktree(repository: Repository, path: Path, commit: str) -> Iterator[Worktree]:
    """`path` must not exist."""
    path.mkdir()
    try:
        git(repository.root, "worktree", "add", "--detach", "--no-checkout", str(path), commit)
        yield Worktree(repository, path, Path(git(path, "rev-parse", "--absolute-git-dir")))
    finally:
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            _remove(repository, path)
        finally:
            signal.signal(signal.SIGINT, handler)
