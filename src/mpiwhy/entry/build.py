"""Compiles the `mpiwhy` command: `python -m mpiwhy.entry.build OUTPUT [COMPILER FLAGS]`."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from mpiwhy.cli.main import SUBCOMMANDS
from mpiwhy.probe.build import compiler
from mpiwhy.supervisor.start.command import HIDDEN_FROM_PYTHON, IGNORED_SIGNAL

HERE = Path(__file__).parent
# Those of `mpiwhy run`, for finding the command without Python. A test holds them to its parser.
GATE_OPTIONS = ("--fail-on", "--max", "--min", "--baseline")
OPTIONS_WITH_VALUES = (
    *("--json", "--out", "--idle", "--hang-after", "--timeout", "--config"),
    *(*GATE_OPTIONS, "--ignore", "--tolerance"),
)


def _header() -> str:
    lists = {
        "HIDDEN_FROM_PYTHON": HIDDEN_FROM_PYTHON,
        "OTHER_SUBCOMMANDS": [*(name for name in SUBCOMMANDS if name != "run"), "--version"],
        "OPTIONS_WITH_VALUES": OPTIONS_WITH_VALUES,
        "GATE_OPTIONS": GATE_OPTIONS,
    }
    texts = {name: "".join(f'"{word}", ' for word in words) for name, words in lists.items()}
    defines = [f"#define {name} {{{text}NULL}}\n" for name, text in texts.items()]
    return "".join(defines) + f'#define IGNORED_SIGNAL "{IGNORED_SIGNAL}"\n'


def build(output: str, extra_flags: Sequence[str] = ()) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "options.h").write_text(_header())
        flags = ["-std=gnu11", "-O2", "-D_GNU_SOURCE", "-Wall", "-Wextra", *extra_flags]
        command = [*compiler(), *flags, f"-I{scratch}", str(HERE / "mpiwhy.c"), "-o", output]
        subprocess.run(command, check=True)


if __name__ == "__main__":
    build(sys.argv[1], sys.argv[2:])
