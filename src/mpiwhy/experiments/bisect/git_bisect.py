"""`git bisect`, with its state in a scratch repository that reads the user's objects.

In a worktree it would run the user's reference-transaction hook, whatever core.hooksPath says.
"""

import shutil
from contextlib import suppress
from pathlib import Path

from mpiwhy.experiments.bisect.git import GitError, Repository, git


class GitBisect:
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
