"""The value of the run's variable: all that a rank on any node needs to start an agent there.

Its fields are the run's id, the interpreter, the recording, the probe's options and the module
path. It passes through shells and launchers' option lists, so every byte that could mean something
to them is escaped.
"""

import os
import sys

import mpiwhy

_PLAIN = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-"


def write_ticket(run_id: str, directory: str, options: str) -> str:
    standard = os.path.dirname(os.__file__)
    modules = [os.path.dirname(mpiwhy.__path__[0])] + [
        path
        for path in sys.path[1:]
        if os.path.isabs(path)
        and os.path.isdir(path)
        and path not in (standard, f"{standard}/lib-dynload")
    ]
    fields = [run_id, sys.executable, directory, options, *dict.fromkeys(modules)]
    return ":".join(
        "".join(chr(byte) if byte in _PLAIN else f"%{byte:02X}" for byte in os.fsencode(field))
        for field in fields
    )
