"""Makes a command that was typed in the user's checkout mean the same in a worktree."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from mpiwhy.experiments.bisect.git import LOCATING_VARIABLES, Repository

_SEPARATORS = r"\s=:,;'\"|&<>()"
_UPWARD = re.compile(rf"(?<![^{_SEPARATORS}])(?P<dots>\.\.(?:/\.\.)*)/[^{_SEPARATORS}]+")
_CHANGES_DIRECTORY = re.compile(r"\b(cd|pushd)\s")
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
LARGEST_COPY = 64 << 20


def is_binary(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(4) == b"\x7fELF"
    return False


def _is_venv(path: Path) -> bool:
    return (path / "pyvenv.cfg").exists()


def _is_small(path: Path) -> bool:
    size = 0
    for each in path.rglob("*") if path.is_dir() else [path]:
        if (size := size + max(each.lstat().st_size, 4096)) > LARGEST_COPY:
            return False
    return True


class Relocation:
    def __init__(self, repository: Repository, tree: Path, env: Mapping[str, str]) -> None:
        self.directory = tree / repository.here
        self._root, self._tree, self._env = repository.root, tree, env
        self._here = repository.root / repository.here
        spellings = {str(self._root)}
        # The shell may know the checkout by a symbolic link.
        upward = [".."] * len(repository.here.parts)
        logical = os.path.normpath(os.path.join(env.get("PWD", "/"), *upward))
        if Path(logical).resolve() == self._root:
            spellings.add(logical)
        roots = "|".join(map(re.escape, spellings))
        self._roots = re.compile(
            rf"(?:(?<![\w./~+@-])|(?<=-[ILC]))(?:{roots})(?![^/{_SEPARATORS}])"
        )

    def _outward(self, match: re.Match[str]) -> str:
        """After a `cd`, as in `cd build && cmake ..`, the path starts from somewhere else."""
        beyond = Path(os.path.normpath(self._here / match["dots"]))
        target = os.path.normpath(self._here / match[0])
        has_moved = _CHANGES_DIRECTORY.search(match.string, 0, max(0, match.start() - len("cd ")))
        if beyond.is_relative_to(self._root) or has_moved or not os.path.exists(target):
            return match[0]
        return target

    def _inward(self, text: str) -> str:
        return self._roots.sub(lambda _: str(self._tree), text)

    def moved(self, text: str) -> str:
        """Absolute paths into the checkout follow it, and relative ones that leave it stay put."""
        return self._inward(_UPWARD.sub(self._outward, text))

    def variables(self) -> dict[str, str | None]:
        """A search path keeps its old entries behind the new, for tools that git does not track."""
        changes: dict[str, str | None] = dict.fromkeys(LOCATING_VARIABLES)
        for name in (name for name in _SEARCH_PATHS if name in self._env):
            both = (each for old in self._env[name].split(":") for each in (self._inward(old), old))
            changes[name] = ":".join(dict.fromkeys(both))
        return changes | {"PWD": str(self.directory)}

    def _unit(self, path: Path) -> Path:
        """A virtual environment works only as a whole."""
        folders = (each for each in path.parents if _is_venv(self._root / each))
        return next((each for each in folders if each != Path()), path)

    def missing(self, texts: Iterable[str]) -> list[Path]:
        """What these name in the checkout, and the worktree lacks. Paths are from the root."""
        found = []
        for text in (self._roots.sub(lambda _: str(self._root), text) for text in texts):
            words = [text, *re.split(f"[{_SEPARATORS}]", text)]
            with suppress(ValueError):
                words += shlex.split(text)
            for path in (Path(os.path.normpath(self._here / word)) for word in words):
                if path.is_relative_to(self._root) and os.path.exists(path):
                    inner = path.relative_to(self._root)
                    if not (self.has(inner) or self._tree.is_relative_to(path)):
                        found.append(self._unit(inner))
        return list(dict.fromkeys(found))

    def has(self, path: Path) -> bool:
        return os.path.lexists(self._tree / path)

    def could_be_built(self, path: Path) -> bool:
        """A stale program or build directory must not be there when the build starts."""
        source = self._root / path
        return is_binary(source) or (source.is_dir() and not _is_venv(source))

    def borrow(self, path: Path, link: bool = False) -> None:
        """A copy, where that works, so that a job which writes to it leaves the user's alone."""
        source, target = self._root / path, self._tree / path
        if self.has(path):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        if link or is_binary(source) or _is_venv(source) or not _is_small(source):
            target.symlink_to(source)
        elif source.is_dir():
            shutil.copytree(source, target, ignore_dangling_symlinks=True)
        else:
            shutil.copy(source, target)
            os.utime(target, (1, 1))  # if it is a product after all, make must not trust it
