"""The files that launchers read: which they are, and what they say."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise

from mpiwhy.runtimes.forwarding import parameter_files

HOSTS, PARAMETERS, CONTEXTS = "hosts", "parameters", "contexts"
_ROLE_OF_OPTION = {
    **dict.fromkeys(("hostfile", "machinefile", "f", "default-hostfile"), HOSTS),
    **dict.fromkeys(("tune", "am"), PARAMETERS),
    **dict.fromkeys(("app", "configfile"), CONTEXTS),
}
MOST_HOSTS = 100_000


def named_by(executable: str, argv: Sequence[str], home: str) -> list[tuple[str, str]]:
    """Each file's role and name."""
    found = [
        (_ROLE_OF_OPTION[flag.lstrip("-")], name)
        for flag, name in pairwise(argv)
        if flag.startswith("-") and flag.lstrip("-") in _ROLE_OF_OPTION
    ]
    if os.path.basename(executable) in ("orterun", "prterun", "mpirun", "mpiexec"):
        found += [(PARAMETERS, path) for path in parameter_files(executable, home)]
    return found


def without_comments(text: str) -> str:
    """Lines keep their numbers."""
    return "\n".join(
        line.partition("#")[0].rstrip() for line in text.lstrip("\ufeff").splitlines()
    ).rstrip()


def parameters(text: str) -> list[tuple[int, str, str]]:
    """The line, name and value of each entry of an mca-params.conf or a tune file."""
    entry = re.compile(r"\s*(?:-+mca\s+(\S+)\s+|([\w.-]+)\s*=\s*)(.*)")
    matches = ((number, entry.match(line)) for number, line in enumerate(text.split("\n"), 1))
    return [(number, m[1] or m[2], m[3].strip(" \t\"'")) for number, m in matches if m]


def hosts_in_file(text: str) -> list[str]:
    names = (re.split(r"[\s:]", line.strip())[0] for line in text.splitlines())
    return [name.rpartition("@")[2] for name in names if name]


def hosts_in_list(text: str) -> list[str]:
    """`a:4,b` or Slurm's `node[01-03,7],login`."""
    hosts: list[str] = []
    for item in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", text):
        names = [""]
        for plain, ranges in re.findall(r"([^\[]*)(?:\[([^\]]*)\])?", item.partition(":")[0]):
            numbers = [
                f"{number:0{len(low)}}"
                for low, high in re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", ranges)
                for number in range(int(low), int(high or low) + 1)[:MOST_HOSTS]
            ]
            names = [
                name + plain + number
                for name in names
                for number in (numbers or [""])[: MOST_HOSTS // len(names)]
            ]
        hosts += names
    return hosts
