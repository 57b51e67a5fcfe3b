"""The files that launchers read: which they are, and what they say."""

import re
from collections.abc import Sequence
from itertools import islice

from mpiwhy.launchers.openmpi import parameter_file

HOSTS, PARAMETERS, CONTEXTS = "hosts", "parameters", "contexts"
_ROLE_OF_OPTION = {
    **dict.fromkeys(("hostfile", "machinefile", "f", "default-hostfile"), HOSTS),
    **dict.fromkeys(("tune", "am"), PARAMETERS),
    **dict.fromkeys(("app", "configfile"), CONTEXTS),
}
MOST_HOSTS = 100_000
_LONGEST_HOST_NAME = 255


def named_on_line(argv: Sequence[str]) -> list[tuple[str, str]]:
    """Each file's role and name."""
    found = []
    for word, following in zip(argv, [*argv[1:], ""], strict=False):
        option, equals, value = word.lstrip("-").partition("=")
        name = value if equals else following
        if word.startswith("-") and option in _ROLE_OF_OPTION and name:
            role = _ROLE_OF_OPTION[option]
            found += [(role, each) for each in (name.split(",") if role == PARAMETERS else [name])]
    return found


def without_comments(text: str) -> str:
    """For a file that is only to be understood, however it was saved. Lines keep their numbers."""
    return "\n".join(
        line.partition("#")[0].rstrip() for line in text.lstrip("\ufeff").splitlines()
    ).rstrip()


def parameters(text: str) -> list[tuple[int, str, str]]:
    """The line, name and value of each entry of a parameter file, as it was meant."""
    entries = parameter_file.entries(text)
    return [(line, name, value.strip().strip("\"'")) for line, name, value in entries]


def hosts_in_file(text: str) -> list[str]:
    names = (re.split(r"[\s:]", line.strip())[0] for line in text.splitlines())
    return [name.rpartition("@")[2] for name in names if name]


def _is_short(item: str) -> bool:
    return len(re.sub(r"\[[^\]]*\]", "0", item)) <= _LONGEST_HOST_NAME


def _expanded(item: str) -> list[str]:
    names = [""]
    for plain, ranges in re.findall(r"([^\[]*)(?:\[([^\[\]]*)\])?", item.partition(":")[0]):
        numbers = (
            f"{number:0{len(low)}}"
            for low, high in re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", ranges)
            for number in range(int(low), int(high or low) + 1)
        )
        endings = list(islice(numbers, MOST_HOSTS // len(names))) or [""]
        names = [name + plain + ending for name in names for ending in endings]
    return names


def hosts_in_list(text: str) -> list[str]:
    """`a:4,b` or Slurm's `node[01-03,7],login`; no more than MOST_HOSTS."""
    items = re.findall(r"(?:[^,\[]|\[[^\[\]]*\])+", text)
    names = (name for item in items if _is_short(item) for name in _expanded(item))
    return list(islice(names, MOST_HOSTS))
