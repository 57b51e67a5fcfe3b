"""What `--debug` shows: tracebacks, and what the agents and the guard did."""

import os
import time

VARIABLE = "MPIWHY_DEBUG"
_descriptor: int | None = None if os.environ.get(VARIABLE, "0") in ("", "0") else 2


def turn_on(descriptor: int = 2) -> None:
    """Without the variable, which the job would inherit."""
    global _descriptor
    _descriptor = descriptor


def is_on() -> bool:
    return _descriptor is not None


def note(text: str) -> None:
    if _descriptor is None:
        return
    head = f"mpiwhy debug {time.time() % 1000:07.3f} {os.uname().nodename}[{os.getpid()}]: "
    # Names from the job must not steer the terminal.
    lines = ["".join(c if c.isprintable() else "?" for c in line) for line in text.splitlines()]
    try:
        os.write(_descriptor, "".join(f"{head}{line}\n" for line in lines).encode())
    except OSError:
        pass  # nobody reads it


def note_traceback(error: BaseException) -> None:
    if _descriptor is not None:
        import traceback

        note("".join(traceback.format_exception(error)))
