"""The settings that choose each library's transports, and those that save it fences."""

from collections.abc import Mapping

from mpiwhy.libraries.base import WITHOUT_DISPLAYS
from mpiwhy.libraries.mpi import Software, library_of

OPEN_MPI_FENCES = {"init": 2, "finalize": 1}


def without_network(library: Software | None) -> dict[str, str]:
    return library_of(library).without_network


def with_shared_memory(
    library: Software | None, settings: Mapping[str, str]
) -> dict[str, str | None]:
    return library_of(library).with_shared_memory(settings)


def fewer_fences(library: Software | None) -> dict[str, str]:
    return dict(library_of(library).fewer_fences)


def without_displays() -> dict[str, str]:
    return WITHOUT_DISPLAYS
