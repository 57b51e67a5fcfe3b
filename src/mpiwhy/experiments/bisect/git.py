"""All that bisect asks of git. The user's checkout is only read."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from mpiwhy.errors import UserError
from mpiwhy.results.schemas.bisect import Commit

# Set inside hooks and aliases. They would aim a command in the worktree at the user's checkout.
LOCATING_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_SETTINGS = (
    *("core.hooksPath=/dev/null", "core.fsmonitor=false", "core.sparseCheckout=false"),
    *("submodule.recurse=false", "log.showSignature=false", "gc.auto=0"),
)
_SUBMODULE_MODE = "160000"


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
            raise UserError(f"'{name}' is not a commit of this repository.", step) from error

    def describe(self, commit: str) -> Commit:
        form = "--format=%P%x00%an%x00%as%x00%s"
        told = git(self.root, "log", "-1", "--encoding=UTF-8", form, commit, "--")
        parents, author, date, subject = os.fsencode(told).decode(errors="replace").split("\0", 3)
        return Commit(id=commit, subject=subject, author=author, date=date, parents=parents.split())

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


@dataclass
class Worktree:
    """One of mpiwhy's own, in which commits are built and run."""

    repository: Repository
    path: Path
    git_directory: Path
    absent_submodules: set[str] = field(default_factory=set)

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
                    options = "--quiet", "--shared", "--no-checkout"
                    git(self.path, "clone", *options, str(source), str(inner))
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


class GitBisect:
    """`git bisect`, with its state in a scratch repository that reads the user's objects. In a
    worktree it would run the user's reference-transaction hook, whatever core.hooksPath says."""

    def __init__(self, repository: Repository, place: Path, goods: list[str], bad: str) -> None:
        root, self._place = repository.root, place
        hashes = git(root, "rev-parse", "--show-object-format")
        git(root, "init", "--bare", "--template=", f"--object-format={hashes}", str(place))
        objects, shallow = (
            root / git(root, "rev-parse", "--git-path", n) for n in ("objects", "shallow")
        )
        (place / "objects/info/alternates").write_bytes(bytes(objects))
        (place / "HEAD").write_text(f"{bad}\n")
        if shallow.exists():
            shutil.copy(shallow, place)
        self._git("bisect", "start", "--no-checkout", bad, *goods, "--")

    def _git(self, *arguments: str) -> str:
        return git(self._place, *arguments, variables={"GIT_DIR": str(self._place)})

    def proposed(self) -> str:
        return self._git("rev-parse", "--verify", "BISECT_HEAD")

    def mark(self, commit: str, verdict: str) -> None:
        with suppress(GitError):  # it fails when only skipped commits are left
            self._git("bisect", verdict, commit)
