"""The masks that MVAPICH gives its ranks inside MPI_Init, in place of the launcher's."""

from collections.abc import Mapping
from dataclasses import replace

from mpiwhy.launchers.context import Binding
from mpiwhy.libraries.mpi import Software, library_of
from mpiwhy.topology.machine import Machine


def pinned_in_init(
    binding: Binding, library: Software | None, settings: Mapping[str, str], machine: Machine
) -> Binding | None:
    mpi = library_of(library)
    if not (masks := mpi.masks_after_init(settings, machine, len(binding.masks))):
        return None
    return replace(binding, masks=masks, why_bound=mpi.why_pinned(settings), only_sizes=None)
