"""The ranks' fences, sleeps and name lookups, each with the stack that the probe copied."""

from msgspec.structs import replace

from mpiwhy.agent.collectors.base import ProbeCollector
from mpiwhy.agent.probe_memory import ProbeMemory, RawWait
from mpiwhy.agent.tracked_process import TrackedProcess
from mpiwhy.launchers.forwarding import is_ours
from mpiwhy.linux.address_space import AddressSpace
from mpiwhy.linux.unwinding import unwind
from mpiwhy.phases import Phase
from mpiwhy.recording.records import Waits

FENCE_FRAMES = 5  # enough to get past the libraries' own glue
SLEEP_FRAMES = 16


class FenceCollector(ProbeCollector):
    what = "fences, sleeps and name lookups"

    def record_of(self, process: TrackedProcess, memory: ProbeMemory) -> Waits:
        totals, found = memory.totals(), memory.waits()
        before = self._written.get(process)  # each wait's stack is unwound only once
        stacks = [wait.trace for wait in before.waits] if isinstance(before, Waits) else []
        stacks += [self._add_stack(process, memory, raw) for raw in found[len(stacks) :]]
        waits = [replace(raw.wait, trace=stack) for raw, stack in zip(found, stacks, strict=False)]
        fences = {phase.value: n for phase, n in zip(Phase, totals.fences, strict=True) if n}
        return Waits(process.number, fences if totals.sees_fences else None, waits)

    def _add_stack(self, process: TrackedProcess, memory: ProbeMemory, raw: RawWait) -> int:
        objects = memory.objects(raw.objects, process.info.executable)
        space = AddressSpace.of_listing(process.root, objects)
        most = FENCE_FRAMES if raw.wait.kind in ("fence", "barrier") else SLEEP_FRAMES
        frames = map(space.frame_at, unwind(raw.snapshot, space, most=most))
        return self.recorder.add_stack(tuple(each for each in frames if not is_ours(each.file)))
