"""The `mpiwhy` command: a small C program, which starts Python only if Python can start."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # every job's start waits for this module
if TYPE_CHECKING:
    from collections.abc import Mapping

# Python reads these even in its isolated mode. The command passes each as `-X NAME=VALUE` instead.
HIDDEN_FROM_PYTHON = ("PYTHONEXECUTABLE", "__PYVENV_LAUNCHER__")
IGNORED_SIGNAL = "ignored_signal_"  # with its number, an -X option


def own_command(env: Mapping[str, str]) -> list[str]:
    """Starts this same mpiwhy again in `env`, whose Python variables are only for the job."""
    path = [os.path.dirname(os.path.dirname(__path__[0])), *filter(os.path.isabs, sys.path)]
    hidden = {name: env[name] for name in HIDDEN_FROM_PYTHON if name in env}
    code = f"import os, sys; sys.path += {path!r}; os.environ.update({hidden!r}); "
    code += "from mpiwhy.cli.main import main; main()"
    hiding = ["/usr/bin/env", *(f"-u{name}" for name in hidden)] if hidden else []
    return [*hiding, sys.executable, "-I", "-S", "-c", code]
