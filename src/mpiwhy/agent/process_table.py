"""Which processes of the run are on this node: ranks, their ancestors, and when each one ends."""

import os
from collections.abc import Callable, Mapping
from itertools import takewhile

from msgspec import Struct

from mpiwhy import debug
from mpiwhy.agent.backtraces import Traces
from mpiwhy.agent.collectors.exit_status import Endings
from mpiwhy.agent.collectors.fences import Dealings
from mpiwhy.agent.collectors.launch_files import files_of
from mpiwhy.agent.collectors.tests import Naming
from mpiwhy.agent.collectors.versions import VersionQueries
from mpiwhy.agent.events import Events
from mpiwhy.agent.isolation import Isolation
from mpiwhy.agent.own_time import OwnTime
from mpiwhy.agent.probe_memory import Described, Description, RankRecord
from mpiwhy.agent.tracked_process import Seen, TrackedProcess, lacks_probe
from mpiwhy.launchers import programs, settings
from mpiwhy.launchers.identity import identify
from mpiwhy.linux import procfs
from mpiwhy.linux.cgroups import Cgroups
from mpiwhy.probe import RUN_VARIABLE
from mpiwhy.recording.records import Ancestor, Gap, Gone, Process, ProcessId

SUITE_RANKS = 16
LAUNCHER_FACTS = "the launcher's version and files"
_TEST_NAMES = "the names of tests"
_DEALINGS = "fences, sleeps and connections"
_ENDINGS = "how the ranks ended"
_NESTED = Gap(
    "a launch under another mpiwhy",
    "the command runs mpiwhy itself, and the ranks report to the inner one",
    "See that one's report, and leave out one of the two.",
)
_THROUGH_SSH = Gap(
    "a launch on another node",
    "the command starts it through ssh, which does not carry the probe",
    "Put mpiwhy in front of that launcher, on that node.",
)
_HIDDEN = Gap(
    "the CPU use of some ranks",
    "their stat or schedstat in /proc cannot be read",
    "Run where /proc shows them, outside sandboxes that mask it.",
)


def _described(stat: procfs.Stat) -> Described:
    pid = stat.pid
    return Described(stat, procfs.executable(pid), procfs.arguments(pid), procfs.cpus(pid))


def describe(pid: int) -> Description:
    """What the probe would have said, for a process that has none."""
    lineage = []
    ancestor = pid
    while ancestor > 1 and (stat := procfs.stat(ancestor)):
        lineage.append(_described(stat))
        ancestor = stat.parent
    return Description(lineage, procfs.read_text(f"/proc/{pid}/cgroup"), procfs.environ(pid))


class ProcessTable:
    def __init__(
        self, emit: Callable[[Struct], object], events: Events, env: Mapping[str, str]
    ) -> None:
        self.watched: dict[int, TrackedProcess] = {}
        self.isolated = Isolation(emit)
        self.ancestors: dict[ProcessId, procfs.SmallFile] = {}
        self.cgroups = Cgroups(procfs.read_text("/proc/self/mountinfo"))
        self.versions = VersionQueries(env)
        self.traces = Traces(emit)
        self.dealings = Dealings(emit, self.traces)
        self.departed: list[tuple[float, Process]] = []  # until leftovers.py has seen them
        self.executables: dict[ProcessId, str] = {}  # of the ancestors
        self.on_leaving: Callable[[TrackedProcess], None] | None = None
        self.naming: Naming | None = None  # on the node where the test drivers run
        self.own_time = OwnTime()
        self._endings = Endings()
        self.newest_at = procfs.now()
        self.joined_at = 0.0  # for a job that was already running
        self._saw_a_rank = False
        self._childless: set[ProcessId] = set()
        self._emit = emit
        self._noted: set[str] = set()
        self._events = events
        self._env = env
        self._count = 0
        self.cgroups.enter(procfs.read_text("/proc/self/cgroup"))

    def admit(self, description: Description, record: RankRecord | None) -> None:
        self._note_if_hidden(description.lineage[0].stat.pid)
        parents = self._admit_ancestors(description)
        self._childless.difference_update(parents)
        own = description.lineage[0]
        self._saw_a_rank |= not any(map(programs.is_daemon, [own.executable, *own.argv]))
        process = Process(
            self._count,
            own.stat.id,
            parents[0],
            own.executable,
            own.argv,
            own.cpus,
            *self.cgroups.enter(description.cgroups),
            settings.steering(description.env),
            probed=record is not None,
        )
        self._count += 1
        debug.note(f"watching {own.stat.pid}, {own.executable}; it has the probe: {bool(record)}")
        seen_before = self._take_over(own.stat.pid)
        self._emit(process)
        self.watched[own.stat.pid] = watched = TrackedProcess(
            process,
            record,
            self._emit,
            self.isolated,
            seen_before,
            self.joined_at,
            description.mount_namespace,
        )
        if not record:
            watched.status.unprobed_program = own.executable
        self.newest_at = procfs.now()
        watched.peek(self.newest_at)
        self._endings.enter(process.id, description.cgroups)
        self._events.on_exit(process.id, self.depart)

    def _note_if_hidden(self, pid: int) -> None:
        if procfs.is_hidden(pid):
            self._note_once(_HIDDEN.what, _HIDDEN)

    def _admit_ancestors(self, description: Description) -> list[ProcessId | None]:
        """Returns their ids, the parent's first, and then None."""
        lineage = description.lineage
        self.versions.meet(lineage[0].stat.pid)
        own_place = [each.stat.pid for each in lineage] + [os.getpid()]
        lineage = lineage[: own_place.index(os.getpid(), 1)]  # a rank may inspect itself
        parents = [each.stat.id for each in lineage[1:]] + [None]
        for ancestor, parent in zip(lineage[1:], parents[1:], strict=True):
            self._admit_ancestor(ancestor, parent)
        if self.naming:
            with self.isolated(_TEST_NAMES):
                self.naming.note_process(lineage[0].stat.id, description.env)
        return parents

    def _take_over(self, pid: int) -> Seen | None:
        if pid in self.watched:  # it called exec
            return self._finish(pid, procfs.now())
        return next(filter(None, (each.release(pid) for each in self.watched.values())), None)

    def _admit_ancestor(self, ancestor: Described, parent: ProcessId | None) -> None:
        stat, executable, argv, cpus = ancestor
        if self.executables.get(stat.id) != executable:  # Open MPI 5's mpirun execs another
            self.executables[stat.id] = executable
            self.ancestors.setdefault(stat.id, procfs.SmallFile(f"/proc/{stat.pid}/stat"))
            self._emit(record := Ancestor(stat.id, parent, executable, argv, cpus))
            if programs.is_launcher(executable):
                with self.isolated(LAUNCHER_FACTS):
                    self.versions.meet(stat.pid)
                    self._note_launcher(record)
            elif self.naming:
                with self.isolated(_TEST_NAMES):
                    self.naming.note_ancestor(record)
            self._events.on_exit(stat.id, self.depart)

    def _note_launcher(self, launcher: Ancestor) -> None:
        self.newest_at = procfs.now()
        if programs.tells_version(launcher.executable):
            self.versions.ask(launcher.executable)
        self._note_files(launcher)

    def _note_files(self, launcher: Ancestor) -> None:
        home, cwd = self._env.get("HOME", ""), procfs.working_directory(os.getpid())
        for file in files_of(launcher, home, cwd, self._noted):
            self._note_once(file.name, file)

    def _note_once(self, name: str, record: Struct) -> None:
        if name not in self._noted:
            self._noted.add(name)
            self._emit(record)

    def ask_about_unseen_launcher(self, command: list[str]) -> None:
        """A launcher that refuses its line is gone before the agent is up."""
        if self._count or (start := programs.find_launcher(command)) is None:
            return
        import shutil

        if path := shutil.which(command[start], path=self._env.get("PATH")):
            self.versions.ask(path)
            self._note_files(Ancestor((0, 0.0), None, os.path.realpath(path), command[start:], ""))

    def staying(self) -> list[TrackedProcess]:
        """The processes that an agent stays for. A daemon counts only until its ranks come."""
        for watched in self.watched.values():
            watched.catch_up()
        return [
            each
            for each in self.watched.values()
            if "exited" not in each.status.moments
            and not (self._saw_a_rank and programs.is_daemon(each.process.executable))
        ]

    def _finish(self, pid: int, at: float) -> Seen | None:
        watched = self.watched.pop(pid)
        debug.note(f"process {pid} has left")
        with self.isolated(_DEALINGS):
            self.dealings.close(watched)
        if self.on_leaving:
            with self.isolated("the cure"):
                self.on_leaving(watched)
        seen = watched.finish(at)
        self.departed.append((at, watched.process))
        self.own_time.rank_left(watched)
        self._look_for_own_launcher(watched)
        return seen

    def _look_for_own_launcher(self, watched: TrackedProcess) -> None:
        if watched.status.world_size == 1 and watched.status.library_path:
            identity = identify(watched.process.settings, self._env)
            if identity and identity.size != 1 and identity.launcher != "srun":
                with self.isolated(LAUNCHER_FACTS):
                    self.versions.ask_near(watched.status.library_path)

    def depart(self, process: ProcessId) -> None:
        at = procfs.now()
        watched = self.watched.get(process[0])
        if watched and watched.process.id == process:
            with self.isolated(_ENDINGS):
                self._endings.note(watched.status, process, self._events.pidfds.get(process))
            self._finish(process[0], at)
        if file := self.ancestors.pop(process, None):
            file.close()
            del self.executables[process]
            self._childless.discard(process)
            self.own_time.ancestor_left(process)
        self._emit(Gone(process, at))
        if self.naming:
            with self.isolated(_TEST_NAMES):
                self.naming.note_end(process)

    def sample(self, at: float) -> float:
        """Reads every process. Returns the CPU time that is the run's but lies in no lane."""
        with self.isolated(_ENDINGS):
            self._endings.count_kills()
        if self.naming:
            with self.isolated(_TEST_NAMES):
                self.naming.read_logs()
        stats = []
        # Parents first, so that a child that is reaped meanwhile is not counted twice.
        for process in sorted(self.ancestors, key=lambda each: each[::-1]):
            stat = procfs.parse_stat(self.ancestors[process].read())
            stats.append((process, stat if stat and stat.id == process else None))
        for watched in list(self.watched.values()):
            if not watched.sample(at, self.watched):
                self._note_if_hidden(watched.pid)
                self.depart(watched.process.id)
            self._look_for_own_launcher(watched)
        with self.isolated(_DEALINGS):
            self.dealings.update(list(self.watched.values()), at)
        for process, stat in stats:
            if not stat and process in self.ancestors:
                self.depart(process)
        above = [
            stat
            for process, stat in stats
            if stat and process in self.ancestors and stat.pid not in self.watched
        ]
        return self.own_time.total_s(above, self.watched.values())

    @property
    def is_between_runs(self) -> bool:
        """In a suite, while all its ranks start or end MPI. The probe times those phases."""
        return self._count - len(self.watched) > SUITE_RANKS and not any(
            each.is_running for each in self.watched.values()
        )

    def launchers_without_ranks(self) -> list[ProcessId]:
        """Those below which no rank was seen on this node."""
        return [each for each in self._childless if each in self.ancestors]

    def own_pids(self) -> set[int]:
        children = (pid for watched in self.watched.values() for pid in watched.children)
        return {os.getpid(), *self.watched, *children, *(pid for pid, _ in self.ancestors)}

    def count_as_own(self, pids: list[int]) -> None:
        """Their CPU time is mpiwhy's, and no foreign load."""
        for stat in filter(None, map(procfs.stat, pids)):
            self.ancestors[stat.id] = procfs.SmallFile(f"/proc/{stat.pid}/stat")
            self.executables[stat.id] = procfs.executable(stat.pid)

    def admit_without_probe(self, pid: int) -> None:
        if (description := describe(pid)).lineage:
            self.admit(description, None)

    def _admit_launcher(self, pid: int) -> None:
        stat = procfs.stat(pid)
        if not stat or self.executables.get(stat.id) == procfs.executable(pid):
            return
        description = describe(pid)
        # In the middle of an exec, /proc shows the new executable and no arguments yet.
        if description.lineage and description.lineage[0].argv:
            self._admit_described_launcher(description)

    def _admit_described_launcher(self, description: Description) -> None:
        own = description.lineage[0]
        if own.stat.id not in self.ancestors:
            self._childless.add(own.stat.id)
        self._admit_ancestor(own, self._admit_ancestors(description)[0])

    def admit_if_outermost_launcher(self, description: Description) -> None:
        """Launchers start others for their daemons, and so do ranks that spawn."""
        own, *above = takewhile(lambda each: each.stat.pid != os.getpid(), description.lineage)
        is_inner = any(
            programs.is_launcher_or_daemon(each.executable) or each.stat.pid in self.watched
            for each in above
        )
        is_below_us = len(above) + 1 < len(description.lineage)
        if is_below_us and programs.is_launcher(own.executable) and not is_inner:
            self._admit_described_launcher(description)

    def search_below(self, root: int, run_id: str = "") -> None:
        """Finds launchers, whose ranks may all be elsewhere, and ranks that have no probe.
        `run_id` is empty for a job that mpiwhy did not start."""
        pending = [(root, False)]
        known = {pid for pid, _ in self.ancestors}
        ours = run_id, self._env.get(RUN_VARIABLE, run_id).partition(":")[0]
        while pending:
            pid, below_launcher = pending.pop()
            if pid in self.watched:
                continue
            env = procfs.environ(pid)
            if run_id and env.get(RUN_VARIABLE, run_id).partition(":")[0] not in ours:
                self._note_once(_NESTED.what, _NESTED)
                continue
            executable = procfs.executable(pid)
            is_launcher = programs.is_launcher(executable)
            if is_launcher and not below_launcher:
                self._admit_launcher(pid)
            elif not below_launcher and programs.launches_through_ssh(procfs.arguments(pid)):
                self._note_once(_THROUGH_SSH.what, _THROUGH_SSH)
                continue
            if is_launcher or pid in known or not identify(env, self._env):
                children = procfs.children(pid)
                pending += [(child, below_launcher or is_launcher) for child in children]
            elif lacks_probe(pid, executable):  # any other is still being loaded
                self.admit_without_probe(pid)

    def close(self, at: float) -> None:
        for pid in list(self.watched):
            self._finish(pid, at)
        for file in self.ancestors.values():
            file.close()
