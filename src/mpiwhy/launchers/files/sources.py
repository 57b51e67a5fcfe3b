"""The files that launchers read: which they are, and what they say."""

from collections.abc import Sequence

from mpiwhy.launchers import hosts, programs
from mpiwhy.launchers.registry import launchers

HOSTS, PARAMETERS, CONTEXTS = "hosts", "parameters", "contexts"
_ROLE_OF_OPTION = {
    **{name: HOSTS for kind in launchers() for name in kind.host_file_options},
    **{name: PARAMETERS for kind in launchers() for name in kind.parameter_file_options},
    **{name: CONTEXTS for kind in launchers() for name in kind.app_file_options},
}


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


def read_by(executable: str, argv: Sequence[str], home: str) -> list[tuple[str, str]]:
    """The same for a running launcher. A `-f` among its program's own arguments names none."""
    if not argv or programs.scheduler_behind(executable, argv):
        return []
    words = programs.as_typed(argv)
    kind = programs.installed([executable, *words[1:]], None)
    options = kind.parse(words).options
    found = [named for option in options for named in named_on_line(option.words)]
    return found + [(PARAMETERS, path) for path in kind.parameter_files(executable, home)]


def as_stored(role: str, text: str) -> str:
    """A parameter file keeps its flaws, since Open MPI runs on with them."""
    if role == PARAMETERS:
        from mpiwhy.launchers.openmpi import parameter_file  # the agent starts without it

        return parameter_file.without_comments(text).rstrip(" \t\n")
    return without_comments(text)


def without_comments(text: str) -> str:
    """For a file that is only to be understood, however it was saved. Lines keep their numbers."""
    return "\n".join(
        line.partition("#")[0].rstrip() for line in text.lstrip("\ufeff").splitlines()
    ).rstrip()


def parameters(text: str) -> list[tuple[int, str, str]]:
    """The line, name and value of each entry of a parameter file, as it was meant."""
    from mpiwhy.launchers.openmpi import parameter_file  # the agent starts without it

    entries = parameter_file.entries(text)
    return [(line, name, value.strip().strip("\"'")) for line, name, value in entries]


def hosts_in_file(text: str) -> list[str]:
    return [hosts.split_entry(line).name for line in text.splitlines() if line.strip()]
