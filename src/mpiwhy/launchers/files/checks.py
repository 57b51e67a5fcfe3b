"""Reads every file of a launch as its launcher would, and finds what that would reject."""

import re
from collections.abc import Callable, Iterator, Mapping

from msgspec import Struct, field

from mpiwhy import wording
from mpiwhy.launchers import programs
from mpiwhy.launchers.files.flaws import USE_A_SCRIPT, Flaw, Reading
from mpiwhy.launchers.files.sources import without_comments
from mpiwhy.launchers.launch import Launch
from mpiwhy.launchers.registry import launcher_of


class Complaint(Struct):
    """One flaw, and the lines of a file that have it."""

    file: str
    lines: list[int]
    flaw: Flaw

    def __str__(self) -> str:
        text = f"line {self.lines[0]} of {self.file} {self.flaw.cause}"
        others = len(self.lines) - 1
        return f"{text} (and {wording.count(others, 'more line')} too)" if others else text


class LaunchFiles(Struct):
    named: dict[str, str] = field(default_factory=dict)  # the sound lines of each
    defaults: dict[str, str] = field(default_factory=dict)  # likewise, strongest first
    complaints: list[Complaint] = field(default_factory=list)  # fatal ones first
    for_the_site: list[Complaint] = field(default_factory=list)  # harmless, and not the user's


def complaints_about(name: str, reading: Reading) -> list[Complaint]:
    by_flaw: dict[Flaw, list[int]] = {}
    for number, flaw in reading.flaws.items():
        by_flaw.setdefault(flaw, []).append(number)
    return [Complaint(name, lines, flaw) for flaw, lines in by_flaw.items()]


def flaws_of_any_app_line(code: str) -> Iterator[Flaw]:
    if programs.is_launcher(code.partition(" ")[0]):
        yield Flaw("starts the launcher again", "Begin the line with its options.", is_fatal=False)
    if re.search(r"""(?<![^\s=])["']|\$[A-Za-z_{(]""", code):
        cause = "has a quote or a `$`, but no shell reads this file"
        yield Flaw(cause, USE_A_SCRIPT, is_fatal=False)


def read_files(
    launch: Launch, executable: str, env: Mapping[str, str], read: Callable[[str], str | None]
) -> LaunchFiles:
    """`executable` is empty for a launcher that is not installed here."""
    found, launcher = LaunchFiles(), launcher_of(launch)
    for name, reader in launcher.named_files(env):
        if name and (text := read(name)) is not None:
            reading = reader(text)
            found.named[name] = reading.text
            found.complaints += complaints_about(name, reading)
    own = launcher.default_files("", env)
    for name, check in launcher.default_files(executable, env).items():
        if (text := read(name)) is not None:
            reading = check(text) if check else Reading(without_comments(text), {})
            found.defaults[name] = reading.text
            for complaint in complaints_about(name, reading):
                is_pressing = name in own or complaint.flaw.is_fatal
                (found.complaints if is_pressing else found.for_the_site).append(complaint)
    found.complaints.sort(key=lambda complaint: not complaint.flaw.is_fatal)
    return found
