"""The file that takes the output of one run."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mpiwhy.recording.opening import open_directory
from mpiwhy.recording.secrets import Secrets

BLOCK = 1 << 20
# In these words the watchdog tells of a suspected hang that it does not stop.
_LEFT_RUNNING = (b"left running", b"cannot tell whether the job hangs")
_OVERLAP = max(map(len, _LEFT_RUNNING))


class RunLog:
    def __init__(self, path: Path) -> None:
        """Makes it anew, through no link that another user planted."""
        self.path = path
        self._searched = 0
        self._directory = open_directory(str(path.parent))
        try:
            self.descriptor = self._create(path.name)
        except OSError:
            os.close(self._directory)
            raise

    def _create(self, name: str) -> int:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self._directory)
        return os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._directory)

    def _blocks(self, at: int = 0) -> Iterator[bytes]:
        """Whole lines, as far as it is written now. The job's own offset stays where it is."""
        end = os.fstat(self.descriptor).st_size
        while at < end and (block := os.pread(self.descriptor, BLOCK, at)):
            if at + len(block) < end:
                block = block[: block.rfind(b"\n") + 1] or block
            yield block
            at += len(block)

    def tells_of_a_hang(self) -> bool:
        """In what was added since the last call."""
        start, is_told = max(0, self._searched - _OVERLAP), False
        self._searched = start
        for block in self._blocks(start):
            self._searched += len(block)
            is_told |= any(words in block for words in _LEFT_RUNNING)
        return is_told

    def _mask(self, secrets: Secrets) -> None:
        if all(secrets.in_output(block) == block for block in self._blocks()):
            return
        # The old file loses its name first, so a full disk costs output and leaves no credential.
        with suppress(OSError), open(self._create(self.path.name), "wb") as file:
            file.writelines(map(secrets.in_output, self._blocks()))

    def close(self, secrets: Secrets) -> None:
        """After the run, so that masking takes no time from it. `set -x` and make echo tokens."""
        try:
            self._mask(secrets)
        finally:
            os.close(self.descriptor)
            os.close(self._directory)
