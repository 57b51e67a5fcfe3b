"""mpiwhy-python names modules and files in strings, and no linter reads it."""

import re
import subprocess
import sys
from pathlib import Path

from mpiwhy import __version__
from mpiwhy.entry.build import HERE
from mpiwhy.supervisor.start.command import IGNORED_SIGNAL

SCRIPT = HERE / "mpiwhy-python"


def test_it_starts_mpiwhy():
    said = subprocess.check_output([sys.executable, "-I", SCRIPT, "--version"], text=True)
    assert said == f"mpiwhy {__version__}\n"


def test_the_file_by_which_it_knows_an_installation_exists():
    (name,) = re.findall(r'exists\(f"\{place\}/(.*?)"', SCRIPT.read_text())
    assert Path(HERE.parent.parent, name).is_file()


def test_it_reads_the_option_that_the_program_writes():
    assert f'f"{IGNORED_SIGNAL}{{number}}"' in SCRIPT.read_text()
