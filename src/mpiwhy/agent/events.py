"""Waits for descriptors and for the ends of processes."""

import os
import select
from collections.abc import Callable

from mpiwhy.recording.records import ProcessId


class Events:
    def __init__(self) -> None:
        self._poller = select.epoll()
        self._handlers: dict[int, Callable[[], None]] = {}
        self.pidfds: dict[ProcessId, int] = {}
        self._already_gone: list[Callable[[], None]] = []

    def on_readable(self, descriptor: int, handler: Callable[[], None]) -> None:
        self._handlers[descriptor] = handler
        self._poller.register(descriptor, select.EPOLLIN)

    def forget(self, descriptor: int) -> None:
        del self._handlers[descriptor]
        self._poller.unregister(descriptor)

    def on_exit(self, process: ProcessId, handler: Callable[[ProcessId], None]) -> None:
        """Before Linux 5.3 nothing is called, and the next sample finds the process gone."""
        if process in self.pidfds:
            return
        try:
            descriptor = os.pidfd_open(process[0])
        except ProcessLookupError:
            self._already_gone.append(lambda: handler(process))
            return
        except (OSError, AttributeError):
            return

        def ended() -> None:
            self.forget(descriptor)
            handler(process)
            os.close(self.pidfds.pop(process))

        self.pidfds[process] = descriptor
        self.on_readable(descriptor, ended)

    def close(self) -> None:
        for descriptor in self.pidfds.values():
            os.close(descriptor)
        self._poller.close()

    def wait(self, seconds: float) -> bool:
        """Runs the handlers that are due. Whether there were any."""
        ready = self._poller.poll(0 if self._already_gone else max(0.0, seconds))
        due, self._already_gone = self._already_gone, []
        for handler in due + [self._handlers[descriptor] for descriptor, _ in ready]:
            handler()
        return bool(due or ready)
