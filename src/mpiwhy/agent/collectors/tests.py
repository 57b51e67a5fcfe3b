"""What test drivers tell of the tests that start launches."""

import os
from collections.abc import Callable, Mapping

from msgspec import Struct

from mpiwhy.libraries import test_names
from mpiwhy.linux import procfs
from mpiwhy.recording.records import Ancestor, Named, ProcessId

TYPE_CHECKING = False  # only a run of CTest imports it
if TYPE_CHECKING:
    from mpiwhy.agent.collectors.ctest_log import CtestLog


class Naming:
    def __init__(self, emit: Callable[[Struct], object], env: Mapping[str, str]) -> None:
        self._emit = emit
        self._inherited = env
        self._logs: dict[ProcessId, CtestLog] = {}

    def note_process(self, process: ProcessId, env: Mapping[str, str]) -> None:
        if name := test_names.name_of_test(env, self._inherited):
            self._emit(Named(process, procfs.readable(name)))

    def note_ancestor(self, ancestor: Ancestor) -> None:
        if os.path.basename(ancestor.executable) in test_names.CTEST:
            from mpiwhy.agent.collectors.ctest_log import open_log

            if log := open_log(ancestor.id):
                self._logs[ancestor.id] = log

    def read_logs(self) -> None:
        for log in self._logs.values():
            for record in (*log.new_entries(), *log.long_tests()):
                self._emit(record)

    def note_end(self, process: ProcessId) -> None:
        if process in self._logs:
            self.read_logs()
            self._logs.pop(process).close()
