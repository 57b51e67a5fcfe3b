"""The `mpiwhy` command: a small C program, which starts Python only if Python can start."""

import os
import sys

# Python reads these even in its isolated mode. The command passes each as `-X NAME=VALUE` instead.
HIDDEN_FROM_PYTHON = ("PYTHONEXECUTABLE", "__PYVENV_LAUNCHER__")
IGNORED_SIGNAL = "ignored_signal_"  # with its number, an -X option


def own_command() -> list[str]:
    """Starts this same mpiwhy again, whatever Python variables its job is to have."""
    path = [os.path.dirname(os.path.dirname(__path__[0])), *filter(os.path.isabs, sys.path)]
    code = f"import sys; sys.path += {path!r}; from mpiwhy.cli.main import main; main()"
    return [sys.executable, "-I", "-S", "-c", code]
