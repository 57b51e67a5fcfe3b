"""Open MPI's variables as entries of the user's mca-params.conf files."""

from collections.abc import Collection, Mapping

_FILES = {"OMPI": "~/.openmpi/mca-params.conf", "PRTE": "~/.prte/mca-params.conf"}


def parameter_entries(
    variables: Mapping[str, str | None], already_set: Collection[str]
) -> dict[str, list[str]]:
    """The lines for each file; nothing unless files can stand in for all of the variables."""
    entries: dict[str, list[str]] = {}
    for name, value in variables.items():
        project, _, parameter = name.partition("_MCA_")
        if project not in _FILES or value is None or name in already_set:  # a variable beats a file
            return {}
        entries.setdefault(_FILES[project], []).append(f"{parameter} = {value}")
    return entries
