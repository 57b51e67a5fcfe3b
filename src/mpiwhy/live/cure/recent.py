"""The last moments of one node, as a run that the model can be built from."""

from collections import deque

from msgspec import Struct

from mpiwhy.agent.agent import Agent
from mpiwhy.model.build.run import build_run
from mpiwhy.model.run import Run
from mpiwhy.recording import records
from mpiwhy.recording.reader import Recording, Stream

SAMPLES_KEPT = 12


class Recent:
    def __init__(self, agent: Agent) -> None:
        self.samples: deque[records.Sample] = deque(maxlen=SAMPLES_KEPT)
        self._agent = agent
        self._ancestors: dict[records.ProcessId, records.Ancestor] = {}
        self._lanes: dict[int, list[records.Lanes]] = {}
        agent.writer.listener = self._hear

    def _hear(self, record: Struct) -> None:
        if isinstance(record, records.Ancestor):
            self._ancestors[record.id] = record
        elif isinstance(record, records.Lanes):
            self._lanes.setdefault(record.process, []).append(record)
        elif isinstance(record, records.Gone):
            self._ancestors.pop(record.id, None)
        elif isinstance(record, records.Final):
            self._lanes.pop(record.process, None)

    def run(self, since: float) -> Run:
        """Its live processes, from that sample on."""
        stream = Stream()
        processes = self._agent.table.processes.values()
        for record in (
            self._agent.writer.node,
            *self._ancestors.values(),
            *(each.info for each in processes),
            *(each.status for each in processes),
            *(lanes for each in self._lanes.values() for lanes in each),
            *(sample for sample in self.samples if sample.at >= since),
        ):
            stream.add(record)
        return build_run(Recording([stream], []))
