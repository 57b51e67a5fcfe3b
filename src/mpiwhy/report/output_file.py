"""Writes a report to a file, whole or not at all."""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mpiwhy.errors import UserError
from mpiwhy.recording.framing import MAGIC
from mpiwhy.recording.opening import refuse_planted_links


def _write_in_place(data: bytes, path: str) -> None:
    with open(path, "wb") as file:
        file.write(data)


def _replace(data: bytes, path: str, mode: int | None) -> None:
    draft = os.path.join(os.path.dirname(path), f".mpiwhy-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())  # NFS tells of a full disk only now
        os.replace(draft, path)
    finally:
        with suppress(OSError):
            os.unlink(draft)


def _write_over(data: bytes, path: str) -> None:
    with open(path, "r+b") as file:  # which also asks for the right to change it
        if file.read(len(MAGIC)) == MAGIC:
            raise UserError(f"{path} is part of a recording.", "Name another file for the report.")
        mode = stat.S_IMODE(os.fstat(file.fileno()).st_mode)
    try:
        _replace(data, path, mode)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EBUSY):
            raise
        _write_in_place(data, path)  # its directory is closed, or it is mounted into a container


@contextmanager
def explaining_failure(path: str, option: str) -> Iterator[None]:
    """`option` is the one that names another file."""
    try:
        yield
    except OSError as error:
        if isinstance(error, BrokenPipeError) and option == "--output":  # as under `| head`
            raise
        raise UserError(
            f"Could not write {'to stdout' if path == '-' else path}: {error.strerror}.",
            f"Write it elsewhere with `mpiwhy report {option} FILE`.",
        ) from error


def write_output(data: bytes, path: str, option: str) -> None:
    """`-` is standard output."""
    with explaining_failure(path, option):
        if path == "-":
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            return
        refuse_planted_links(path)
        if not os.path.exists(path) and not path.endswith("/"):
            _replace(data, os.path.realpath(path), None)
        elif os.path.isfile(path) and not path.startswith(("/dev/std", "/dev/fd/", "/proc/")):
            _write_over(data, os.path.realpath(path))
        else:
            _write_in_place(data, path)
