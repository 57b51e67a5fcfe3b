"""Shows how far a series of runs has come: a bar on a terminal, plain lines elsewhere."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from mpiwhy.wording import printable


class Progress:
    """`total` may be changed as the plan does."""

    def __init__(self, total: int, stream: TextIO | None, bar: bars.Progress | None = None) -> None:
        self.total = total
        self._stream = stream
        self._bar = bar
        self._task = bar.add_task("", total=total) if bar else bars.TaskID(0)
        self._begun = 0

    def begin(self, label: str) -> None:
        """The next step starts, so the one before is done."""
        if self._bar:
            self._bar.update(
                self._task, description=printable(label), completed=self._begun, total=self.total
            )
            self._bar.refresh()
        else:
            self.say(f"[{self._begun + 1}/{self.total}] {label}")
        self._begun += 1

    def say(self, message: str) -> None:
        """A line that stays."""
        if self._bar:
            self._bar.console.print(Text(printable(message)), soft_wrap=True)
        elif self._stream:
            with suppress(OSError):  # a closed pipe must not cost the runs
                print(printable(message), file=self._stream, flush=True)


@contextmanager
def progress(total: int, stream: TextIO | None) -> Iterator[Progress]:
    if not (stream and stream.isatty() and (console := Console(file=stream)).is_interactive):
        yield Progress(total, stream)
        return
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        console=console,
        transient=True,
        refresh_per_second=1,  # drawing takes CPU time from the job that is being measured
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        yield Progress(total, stream, bar)
