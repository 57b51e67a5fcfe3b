"""The files that Open MPI's mpirun reads. Host files are checked as its hostfile.c reads them."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from mpiwhy.cpulist import whole_number
from mpiwhy.launchers import hosts
from mpiwhy.launchers.base import Reader
from mpiwhy.launchers.files import sources
from mpiwhy.launchers.files.checks import flaws_of_any_app_line
from mpiwhy.launchers.files.flaws import (
    END_THE_LINE,
    USE_A_SCRIPT,
    Flaw,
    Reading,
    lines_of,
    quoted,
    reading_of,
)
from mpiwhy.launchers.openmpi import launch_agent, parameter_file
from mpiwhy.launchers.openmpi.line import OpenMpiLine
from mpiwhy.launchers.openmpi.mapping import MapBy

_RELATIVE = r"\+n[0-9]+|\+[eE](?::[0-9]+)?"
_LOGIN = ("username", "user-name", "user_name", "port")
_RANK = re.compile(
    rf"rank\s+([0-9]{{1,9}})=(?:{hosts.ADDRESS}|{_RELATIVE})(\s+slots?=[\w,;:*-]++)?(\s[^=]*)?",
    re.ASCII,
)
_ONE_A_LINE = "Give each program one line."
_LEADING_TAB = Flaw("starts with a tab, which is taken for a program's name", "Use spaces.")


def _tightened(code: str) -> str:
    """With single spaces, and none around `=`."""
    return re.sub(" ?= ?", "=", " ".join(code.split()))


def _host_line(code: str, seen: set[str]) -> str | Flaw:
    name, count, words = hosts.split_entry(_tightened(code))
    host = name if count is None else f"{name}:{count}"  # an IPv6 address has colons too
    if host == "rank" or re.fullmatch(_RELATIVE, host):
        return code
    if not re.fullmatch(hosts.ADDRESS, host):
        if whole_number(count) is not None:
            mend = f"Write {quoted(f'{name} slots={count}')}."
            return Flaw("is written for MPICH, not for Open MPI", mend)
        mend = "Write one host on each line, as in `node1 slots=4`."
        return Flaw(f"starts with {quoted(host)}, which is no host's name", mend)
    slots = most = stray = ""
    for word in words:
        key, equals, value = word.partition("=")
        if key in (*hosts.SLOTS, *hosts.MOST_SLOTS) and whole_number(value) is None:
            return Flaw(f"has {quoted(word)}, with no whole number", f"Write `{key}=N`.")
        if key in hosts.SLOTS:
            if slots or host in seen:
                return Flaw(f"counts the slots of {quoted(host)} again", "Give each host one line.")
            slots = value
        elif key in hosts.MOST_SLOTS:
            most = value
        elif key in _LOGIN and value:
            continue
        elif equals or not re.fullmatch(r"[\w,:*@-]+", word, re.ASCII):
            return Flaw(f"has {quoted(word)}, which is not known", "Write `HOST slots=N`.")
        else:
            stray = stray or word
    seen.add(host)
    if slots and most and int(most) < int(slots):
        return Flaw("has fewer `max_slots` than `slots`", "Raise the first, or remove it.")
    if stray:
        cause = f"has {quoted(stray)} after its host, which Open MPI ignores"
        mend = "Write one `HOST slots=N` on each line, and `#` before a comment."
        return Flaw(cause, mend, is_fatal=False)
    return f"{host} slots={slots or most}" if slots or most else host


def _rank_line(code: str, seen: set[int], needs_slot: bool) -> str | Flaw:
    mend = "Write `rank N=HOST slot=LIST`, with no space inside the list."
    if not (entry := _RANK.fullmatch(_tightened(code))):
        return Flaw("does not place a rank", mend, is_fatal=needs_slot or "=" in code)
    if int(entry[1]) in seen:
        return Flaw(f"places rank {entry[1]} a second time", "Give each rank one line.")
    seen.add(int(entry[1]))
    if needs_slot and not entry[2]:
        return Flaw("names no slot", mend)
    if entry[3]:
        cause = f"ends in {quoted(entry[3].strip())}, which Open MPI ignores"
        return Flaw(cause, mend, is_fatal=False)
    return entry[0]


def _scanned(text: str, read_line: Callable[[str], str | Flaw]) -> Reading:
    return reading_of(
        stray or parameter_file.cut_short(line, code) or (code and read_line(code))
        for line, code, stray in lines_of(text, parameter_file.without_c_comments(text))
    )


def read_host_file(text: str) -> Reading:
    return _scanned(text, partial(_host_line, seen=set()))


def read_rankfile(text: str, uses_prrte: bool) -> Reading:
    return _scanned(text, partial(_rank_line, seen=set(), needs_slot=not uses_prrte))


def _app_flaws_for_orte(line: str, code: str) -> Iterator[Flaw]:
    if code and line.lstrip(" ").startswith("\t"):
        yield _LEADING_TAB
    if re.match(r"[^#]*?[^\s/]//", line):
        yield Flaw("has `//` inside a word, where a comment starts", USE_A_SCRIPT, is_fatal=False)
    if " : " in code:
        yield Flaw("has a `:`, which Open MPI 4 hands to the program", _ONE_A_LINE, is_fatal=False)


def _app_flaws_for_prrte(line: str, code: str) -> Iterator[Flaw]:
    if not code and line.endswith("\n"):
        yield Flaw("is empty, on which Open MPI 5 crashes", "Remove it.")
    if re.search(r"(?<!\S)(#|//(?!\S))", code):
        cause = "has a comment, which Open MPI 5 takes for a program or its arguments"
        yield Flaw(cause, "Remove it.", is_fatal=code.startswith(("#", "//")))
    if line.lstrip(" ").startswith("\t"):
        yield _LEADING_TAB
    if code and not line.endswith((" ", "\n")):
        cause = "has no line break, so Open MPI 5 drops its last character"
        yield Flaw(cause, END_THE_LINE, is_fatal=False)


def _app_flaws(line: str, code: str, stray: Flaw | None, uses_prrte: bool) -> Iterator[Flaw]:
    if stray:  # the job starts if the character lands in an argument
        yield stray._replace(is_fatal=False)
    yield from _app_flaws_for_prrte(line, code) if uses_prrte else _app_flaws_for_orte(line, code)
    if "\t" in code:
        cause = "has a tab, which does not separate words in this file"
        yield Flaw(cause, "Use spaces.", is_fatal=False)
    if code.endswith("\\"):
        yield Flaw("ends in `\\`, which does not continue it", _ONE_A_LINE, is_fatal=False)
    yield from flaws_of_any_app_line(code)


def read_app_file(text: str, uses_prrte: bool) -> Reading:
    uncommented = text if uses_prrte else re.sub("(#|//).*", "", text)
    return reading_of(
        next(_app_flaws(line, code, stray, uses_prrte), code)
        for line, code, stray in lines_of(text, uncommented)
    )


def named(launcher: OpenMpiLine, env: Mapping[str, str]) -> Iterator[tuple[str, Reader]]:
    line, uses_prrte = launcher.line, launcher.uses_prrte
    for name in line.values(*launcher.host_file_options):
        yield name, read_host_file
    mapped = [MapBy.parse(policy).rankfile or "" for policy in line.values("map-by")]
    for name in line.values("rankfile") + mapped:
        yield name, partial(read_rankfile, uses_prrte=uses_prrte)
    for name in line.values(*launcher.app_file_options):
        yield name, partial(read_app_file, uses_prrte=uses_prrte)
    for name in ",".join(line.values(*launcher.parameter_file_options)).split(","):
        if uses_prrte:
            yield name, partial(parameter_file.read_tune_file, env=env)
        else:
            yield name, partial(parameter_file.read, uses_prrte=False)


def defaults(uses_prrte: bool, executable: str, home: str) -> dict[str, Reader | None]:
    override, *own, site_file, prte_file = launch_agent.parameter_files(executable, home)
    read = partial(parameter_file.read, uses_prrte=uses_prrte)
    files: dict[str, Reader | None] = {
        name: read if uses_prrte or not re.search(r"/\.?prte[-/][^/]*$", name) else None
        for name in ([override, *own, site_file, prte_file] if executable else own)
    }
    if executable:
        name = f"{'prte' if uses_prrte else 'openmpi'}-default-hostfile"
        files[f"{os.path.dirname(site_file)}/{name}"] = read_host_file
    return files


def recorded(launcher: OpenMpiLine, texts: Mapping[str, str]) -> dict[str, Reading]:
    tune_files = {name for _, name in sources.named_on_line(launcher.launch.words)}
    uses_prrte = launcher.release >= (5,)
    return {
        # A recording does not tell whether a file's last line was ended.
        name: parameter_file.read(text + "\n", uses_prrte and name not in tune_files)
        for name, text in texts.items()
    }
