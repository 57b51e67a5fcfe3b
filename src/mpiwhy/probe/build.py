"""Compiles the probe: `python -m mpiwhy.probe.build [COMPILER FLAGS]`. It needs no MPI."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from mpiwhy.probe import LIBRARY, generate

SOURCES = Path(__file__).parent / "c"
# -O2 turns the jump to a profiler into a tail call. The probe's own calls are bound at load time,
# because lazy binding inside a wrapper could wait for the loader.
FLAGS = "-std=gnu11 -O2 -D_GNU_SOURCE -Wall -Wextra -fPIC -fvisibility=hidden -shared -Wl,-z,now"
# Part of libc itself from glibc 2.34 on.
LIBRARIES = "-Wl,--as-needed -ldl -lpthread"


def build(output: str = LIBRARY, extra_flags: Sequence[str] = ()) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "tables.h").write_text(generate.tables_header())
        wrappers = Path(scratch, "wrappers.c")
        wrappers.write_text(generate.wrappers_source())
        sources = [*sorted(SOURCES.glob("*.c")), wrappers]
        compiler = shlex.split(os.environ.get("CC", "cc"))
        if not (compiler and shutil.which(compiler[0])):
            sys.exit(
                f"mpiwhy: there is no C compiler `{shlex.join(compiler)}`. Install one, or set CC."
            )
        flags = [*FLAGS.split(), *extra_flags, f"-I{SOURCES}", f"-I{scratch}"]
        subprocess.run([*compiler, *flags, *sources, "-o", output, *LIBRARIES.split()], check=True)


if __name__ == "__main__":
    build(extra_flags=sys.argv[1:])
