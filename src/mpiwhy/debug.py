"""What `--debug` shows: tracebacks, and what the agents and the guard did."""

import os
import time

VARIABLE = "MPIWHY_DEBUG"
_is_on = os.environ.get(VARIABLE, "0").strip().lower() not in ("", "0", "false", "no", "off")


def turn_on() -> None:
    """Without the variable, which the job would inherit."""
    global _is_on
    _is_on = True


def is_on() -> bool:
    return _is_on


def repeat(text: str) -> None:
    """Lines that another process noted."""
    if not _is_on:
        return
    # Names from the job must not steer the terminal.
    shown = "".join(c if c.isprintable() or c == "\n" else "?" for c in text)
    try:
        os.write(2, shown.encode())
    except OSError:
        pass  # nobody reads it


def note(text: str) -> None:
    if _is_on:
        head = f"mpiwhy debug {time.time() % 1000:07.3f} {os.uname().nodename}[{os.getpid()}]: "
        repeat("".join(f"{head}{line}\n" for line in text.splitlines()))


def note_traceback(error: BaseException) -> None:
    if _is_on:
        import traceback

        note("".join(traceback.format_exception(error)))
