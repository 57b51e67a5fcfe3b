"""A command line that was given as one quoted word."""

import re
import shlex
import shutil

from mpiwhy.errors import UserError

_NEEDS_A_SHELL = re.compile(r"[|&;<>()$`*?\[\]{}~#!\n]")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


def in_a_shell(line: str) -> list[str]:
    """With pipefail, a job that fails in front of `| tee` is seen to fail."""
    return ["bash", "-o", "pipefail", "-c", line] if shutil.which("bash") else ["sh", "-c", line]


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        raise UserError(f"{line}: {str(error).lower()}.", "Check its quotes.") from error


def argv_of(line: str) -> list[str]:
    """A plain line runs without a shell, so that a missing program is named as such."""
    if _NEEDS_A_SHELL.search(line):
        return in_a_shell(line)
    words = _words(line)
    return in_a_shell(line) if words[:1] in (["exec"], ["time"], ["command"]) else words


def program_of(line: str) -> str | None:
    """None where only running the line can tell."""
    words = argv_of(line)
    if words == in_a_shell(line) or any(word.startswith("PATH=") for word in words):
        return None
    return next((word for word in words if not _ASSIGNMENT.match(word)), "")
