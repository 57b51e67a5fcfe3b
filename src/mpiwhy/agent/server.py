"""Answers the probes: takes in records, keeps standbys supplied, and sees ranks off."""

import os
import signal
from collections.abc import Callable
from dataclasses import dataclass, field

from mpiwhy.agent import socket
from mpiwhy.agent.events import Events
from mpiwhy.agent.probe_memory import RankRecord
from mpiwhy.agent.process_table import ProcessTable
from mpiwhy.agent.tracked_process import TrackedProcess
from mpiwhy.launchers.identity import slurm_step
from mpiwhy.linux import procfs
from mpiwhy.probe import MESSAGE_FAREWELL, MESSAGE_LAUNCHER, MESSAGE_RECORD, MESSAGE_STANDBY
from mpiwhy.recording.records import Gap

_OTHER_VERSION = Gap(
    "some ranks",
    "they loaded the probe of another version of mpiwhy",
    "Take the other libmpiwhy.so out of LD_PRELOAD.",
)
_IN_CONTAINER = Gap(
    "ranks in a container",
    "they have process ids of their own, or no /proc",
    "Run mpiwhy inside the container, or let the container share the host's pids.",
)


@dataclass
class _Standby:
    """A sleeping process in another Slurm step, which takes over if this agent is killed."""

    connection: socket.Connection
    stat: procfs.Stat
    step: str
    supplied: set[int] = field(default_factory=set)


class Reception:
    def __init__(
        self,
        listener: socket.Connection | None,
        census: ProcessTable,
        events: Events,
        note: Callable[[Gap], None],
        flush: Callable[[], None],
    ) -> None:
        self._listener = listener
        self._census = census
        self._events = events
        self._note = note
        self._flush = flush
        self._standbys: list[_Standby] = []
        self._farewells: list[socket.Connection] = []
        self.callers = 0  # accepted, and yet to speak
        if listener:
            events.on_readable(listener.fileno(), self._accept)

    def _accept(self) -> None:
        for connection, pid in socket.accept(self._listener) if self._listener else ():
            self._listen_to(connection, pid)

    def _listen_to(self, connection: socket.Connection, pid: int) -> None:
        def spoke() -> None:
            self.callers -= 1
            self._events.forget(connection.fileno())
            kind, descriptor = socket.receive(connection)
            if kind == MESSAGE_FAREWELL:
                self._farewells.append(connection)
            elif kind == MESSAGE_STANDBY and (stat := procfs.stat(pid)):
                self._standbys.append(_Standby(connection, stat, slurm_step(procfs.environ(pid))))
                if descriptor is not None:
                    self.take_over(socket.adopt(descriptor))
            else:
                connection.close()
                if descriptor is not None:
                    self._take_record(descriptor, pid, is_launcher=kind == MESSAGE_LAUNCHER)

        self.callers += 1
        self._events.on_readable(connection.fileno(), spoke)

    def take_over(self, connection: socket.Connection) -> None:
        """Takes the records that an agent left on a standby's connection before it was killed."""
        while (descriptor := socket.receive(connection)[1]) is not None:
            self._take_record(descriptor, None)
        connection.close()

    def _take_record(self, descriptor: int, pid: int | None, is_launcher: bool = False) -> None:
        try:
            record = RankRecord(descriptor)
        except ValueError:
            os.close(descriptor)
            self._note(_OTHER_VERSION)
            return
        description = record.description()
        is_visible = bool(description.lineage) and pid in (None, record.header().sender)
        if is_visible and not is_launcher:
            self._census.admit(description, record)
            return
        record.close()
        if is_visible:
            self._census.admit_if_outermost_launcher(description)
        else:
            self._note(_IN_CONTAINER)

    def _supply(self, standby: _Standby, members: list[TrackedProcess]) -> None:
        for each in members:
            if each.record and each.process.number not in standby.supplied:
                standby.supplied.add(each.process.number)
                socket.send(standby.connection, MESSAGE_RECORD, each.record.descriptor)

    def _dismiss(self, standby: _Standby) -> None:
        if procfs.stat_of(standby.stat.id):
            os.kill(standby.stat.pid, signal.SIGKILL)
        standby.connection.close()
        self._standbys.remove(standby)

    def attend(self, wants_standbys: bool) -> None:
        """Called after each round of events."""
        staying = self._census.staying() if self._standbys else []
        for standby in list(self._standbys) if not self.callers else ():
            members = [
                each for each in staying if slurm_step(each.process.settings) == standby.step
            ]
            if members and wants_standbys:
                self._supply(standby, members)
            else:
                self._dismiss(standby)
        # The last rank waits until the agent itself has gone.
        if self._farewells and (not wants_standbys or self._census.staying()):
            self._flush()  # if that rank was the last of this agent's step, the kill comes next
            for connection in self._farewells:
                connection.close()
            self._farewells.clear()

    def close(self) -> None:
        if listener := self._listener:
            socket.refuse_callers(listener)
            self._accept()
            self._events.forget(listener.fileno())
            listener.close()
            self._listener = None
