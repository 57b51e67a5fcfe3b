"""Names a running test by the CTestTestfile.cmake that defines it. The log has only ended ones."""

import os
import re
from collections.abc import Collection, Iterator, Sequence

from mpiwhy.launchers import programs
from mpiwhy.linux import procfs

TEST_FILE = "CTestTestfile.cmake"
MOST_BYTES = 16 << 20  # of all the files, as the agent takes no sample meanwhile
_CALL = re.compile(r"^[ \t]*(add_test|subdirs|add_subdirectory|include)[ \t]*\(", re.I | re.M)
_ARGUMENT = re.compile(r'\s*(?:\[(=*)\[(.*?)\]\1\]|"((?:[^"\\]|\\.)*)"|([^\s()]+))', re.S)

Words = tuple[str, ...]


def _arguments(text: str, at: int) -> Iterator[str]:
    while found := _ARGUMENT.match(text, at):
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
        for call in _CALL.finditer(text):
            kind, arguments = call[1].lower(), list(_arguments(text, call.end()))
            if kind == "add_test":
                tests += [(name, _words(arguments[1:])) for name in arguments[:1]]
                continue
            inner = [TEST_FILE] * (kind != "include")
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
    script = () if programs.is_launcher(argv[0]) else words[1:]
    fits: list[set[str]] = [set(), set(), set()]
    for name, command in (test for test in tests if test[0] not in ended and test[1]):
        ways = command == words, command[-len(words) :] == words, command == script
        if any(ways):
            fits[ways.index(True)].add(name)
    best = next(filter(None, fits), set())
    return best.pop() if len(best) == 1 else None
