"""Which of the processes that died together Linux killed for lack of memory.

Its victim closes its sockets before it has gone. A launcher that sees this kills the other ranks,
and these can be gone first. So the order of the deaths does not tell, but the size does: Linux
chooses the process that holds the most (`oom_badness` in mm/oom_kill.c).
"""

from collections import defaultdict
from collections.abc import Iterable
from math import inf

from mpiwhy.model.run import ProcessHistory


def _choose_victims(held: dict[ProcessHistory, int]) -> None:
    if not (kills := sum(each.status.out_of_memory for each in held)):
        return
    limit_bytes = max((each.memory.limit_bytes for each in held if each.memory), default=inf)
    unseen = max(0, limit_bytes - sum(held.values()))  # taken after the last reading

    def likely_bytes(process: ProcessHistory) -> float:
        """One that died inside an MPI call was most likely waiting, not growing."""
        return held[process] + (0 if process.status.call else unseen)

    by_size = sorted(held, key=likely_bytes, reverse=True)
    least = min(held[victim] for victim in by_size[:kills])
    for place, process in enumerate(by_size):
        process.status.out_of_memory = place < kills
        process.may_be_out_of_memory = place >= kills and held[process] + unseen >= least


def lay_kills_on_the_largest(processes: Iterable[ProcessHistory]) -> None:
    """`processes` are those of one node."""
    together: dict[float, dict[ProcessHistory, int]] = defaultdict(dict)
    for process in processes:
        if kill := process.status.memory_kill:
            together[kill.seen_at][process] = kill.resident_bytes
    for held in together.values():
        _choose_victims(held)
