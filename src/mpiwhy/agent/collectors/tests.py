"""The names of the tests that start launches.

Most drivers set a variable. CTest tells its tests nothing, so a name comes from its log once the
test has ended, and before that from the CTestTestfile.cmake that defines the test.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from mpiwhy.agent.collectors.base import Collector, Context
from mpiwhy.agent.probe_memory import Description
from mpiwhy.launchers import programs
from mpiwhy.linux import procfs
from mpiwhy.recording.records import Ancestor, CtestEntry, Named, ProcessId, Sample

CTEST = ("ctest", "ctest3")
_OURS, _PYTEST = "MPIWHY_TEST", "PYTEST_CURRENT_TEST"
_PYTEST_STAGES = (" (setup)", " (call)", " (teardown)")
TEST_FILE = "CTestTestfile.cmake"
MOST_BYTES = 16 << 20  # of all the files, as the agent takes no sample meanwhile
LONGEST_LINE = 8192
LONG_TEST_S = 1.0  # a suite of shorter tests is spared the reading of its definitions
# Not compiled here, which would slow the start of every agent.
_CALL = r"(?im)^[ \t]*(add_test|subdirs|add_subdirectory|include)[ \t]*\("
_ARGUMENT = r'(?s)\s*(?:\[(=*)\[(.*?)\]\1\]|"((?:[^"\\]|\\.)*)"|([^\s()]+))'
_LOG = r"(.*)/Testing/Temporary/LastTest[^/]*\.log(\.tmp\w*)?"
_HEAD = rb"\d+/\d+ Test: (.*)\nCommand: (.*)\n?"
_TAIL = rb"<end of output>\nTest time = *([0-9]{1,9}(?:\.[0-9]*)?) sec\n"


Words = tuple[str, ...]


def _name_in(env: Mapping[str, str], inherited: Mapping[str, str]) -> str | None:
    """An inherited name is that of a test which runs mpiwhy itself."""
    for variable in (_OURS, _PYTEST):
        if (name := env.get(variable)) and name != inherited.get(variable):
            return name.rpartition(" (")[0] if name.endswith(_PYTEST_STAGES) else name
    return None


def _arguments(text: str, at: int) -> Iterator[str]:
    while found := re.compile(_ARGUMENT).match(text, at):
        at = found.end()
        yield found[2] or re.sub(r"\\(.)", r"\1", found[3] or found[4] or "")


def _words(argv: Sequence[str]) -> Words:
    """As the line of `sh -c` would be split, and without the directories that PATH adds."""
    return tuple(os.path.basename(part) for word in argv for part in word.split())


def read_tests(build: str) -> list[tuple[str, Words]]:
    """Each name with its command. No condition is evaluated, so a name may come several times."""
    tests, paths, room = [], [os.path.join(build, TEST_FILE)], MOST_BYTES
    for path in paths:
        try:
            if not os.path.isfile(path) or (room := room - os.path.getsize(path)) < 0:
                continue
        except OSError:
            continue
        text, folder = procfs.read_text(path), os.path.dirname(path)
        for call in re.finditer(_CALL, text):
            kind, arguments = call[1].lower(), list(_arguments(text, call.end()))
            if kind == "add_test":
                tests += [(name, _words(arguments[1:])) for name in arguments[:1]]
                continue
            inner = [] if kind == "include" else [TEST_FILE]
            named = (os.path.normpath(os.path.join(folder, each, *inner)) for each in arguments)
            paths += [each for each in named if each not in paths]
    return tests


def name_of(
    argv: Sequence[str], tests: list[tuple[str, Words]], ended: Collection[str]
) -> str | None:
    """None unless one test fits best. `env` and `sh -c` exec the end of their command, and a
    script's interpreter stands in front of its own."""
    if not (words := _words(argv)):
        return None
    script = () if programs.by_command(argv) else words[1:]
    fits: list[set[str]] = [set(), set(), set()]
    for name, command in (test for test in tests if test[0] not in ended and test[1]):
        ways = command == words, command[-len(words) :] == words, command == script
        if any(ways):
            fits[ways.index(True)].add(name)
    best = next(filter(None, fits), set())
    return best.pop() if len(best) == 1 else None


class CtestLog:
    """Follows the log of a running CTest."""

    def __init__(self, ctest: ProcessId, path: str, build: str) -> None:
        self._ctest = ctest
        self._build = build
        self._defined: list[tuple[str, Words]] | None = None
        self._ended: set[str] = set()
        self._looked_up: set[ProcessId] = set()
        self._file = open(path, "rb")  # noqa: SIM115
        self._read_at = ctest[1]
        self._previous = b""
        self._head: re.Match[bytes] | None = None

    def new_entries(self) -> list[CtestEntry]:
        """CTest writes a test's entry when that has ended."""
        since, self._read_at = self._read_at, procfs.now()
        found = []
        while line := self._file.readline(LONGEST_LINE):
            if not line.endswith(b"\n") and len(line) < LONGEST_LINE:  # the rest is yet to come
                self._file.seek(-len(line), os.SEEK_CUR)
                break
            pair = self._previous + line
            if line.startswith(b"Command: ") and not self._head:
                self._head = re.fullmatch(_HEAD, pair)
            elif line.startswith(b"Test time") and (tail := re.search(_TAIL, pair)):
                if self._head:
                    name, command = map(procfs.text, self._head.groups())
                    self._ended.add(name)
                    seconds, at = float(tail[1]), procfs.now()
                    found.append(
                        CtestEntry(self._ctest, name, command, seconds=seconds, since=since, at=at)
                    )
                self._head = None
            self._previous = line
        return found

    def long_tests(self) -> list[Named]:
        """Those that still run, each once: one that hangs will never be logged."""
        pid, found = self._ctest[0], []
        for test in filter(None, map(procfs.stat, procfs.children(pid, [pid]))):
            if test.id not in self._looked_up and procfs.now() - test.started > LONG_TEST_S:
                self._looked_up.add(test.id)
                if self._defined is None:
                    self._defined = read_tests(self._build)
                argv = procfs.arguments(test.pid)
                if name := name_of(argv, self._defined, self._ended):
                    found.append(Named(test.id, name, is_inferred=True))
        return found

    def close(self) -> None:
        self._file.close()


def _open_log(ctest: ProcessId) -> CtestLog | None:
    """Through its descriptor, since presets and options put the log anywhere."""
    for descriptor in procfs.listing(f"/proc/{ctest[0]}/fd"):
        link = f"/proc/{ctest[0]}/fd/{descriptor}"
        try:
            if log := re.fullmatch(_LOG, os.readlink(link)):
                return CtestLog(ctest, link, build=log[1])
        except OSError:
            continue
    return None


class TestNameCollector(Collector):
    what = "the names of tests"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._logs: dict[ProcessId, CtestLog] = {}

    def on_arrival(self, description: Description, ancestors: list[Ancestor]) -> None:
        if not self.context.root:  # the drivers run on the command's node
            return
        for ancestor in ancestors:
            is_ctest = os.path.basename(ancestor.executable) in CTEST
            if is_ctest and (log := _open_log(ancestor.id)):
                self._logs[ancestor.id] = log
        if name := _name_in(description.env, self.context.env):
            self.recorder.add(Named(description.lineage[0].stat.id, procfs.readable(name)))

    def before_sample(self, sample: Sample) -> None:
        self._read_logs()

    def on_exit(self, process_id: ProcessId) -> None:
        if process_id in self._logs:
            self._read_logs()
            self._logs.pop(process_id).close()

    def _read_logs(self) -> None:
        for log in self._logs.values():
            for record in (*log.new_entries(), *log.long_tests()):
                self.recorder.add(record)
