"""Writes a result as JSON."""

import sys

import msgspec

from mpiwhy.errors import UserError


def write_json(result: msgspec.Struct, path: str) -> None:
    """`-` is standard output."""
    data = msgspec.json.format(msgspec.json.encode(result), indent=2) + b"\n"
    data = data.replace(b"##[", rb"##\u005b")  # the same text, but no command to GitHub's runner
    try:
        if path == "-":
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
        else:
            with open(path, "wb") as file:
                file.write(data)
    except OSError as error:
        raise UserError(
            f"Could not write {path}: {error.strerror}.",
            "Write it elsewhere with `mpiwhy report --json FILE`.",
        ) from error
