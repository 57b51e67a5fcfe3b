"""Host files and rankfiles, read as Open MPI's hostfile.c and Hydra's args.c do."""

import re

from mpiwhy.launchers.files.flaws import (
    Flaw,
    Reading,
    cut_short,
    lines_of,
    quoted,
    reading_of,
    without_c_comments,
)
from mpiwhy.libraries.mpi import Software

_HOST = r"(?a:(?:\w[\w-]*+@)?(?:\w[\w.-]*+|[0-9a-fA-F]*+:[0-9a-fA-F]*+:[0-9a-fA-F:]++))"
_RELATIVE = r"\+n[0-9]+|\+[eE](?::[0-9]+)?"
_SLOTS = ("slots", "cpu", "count")
_MOST_SLOTS = re.compile(r"max[-_](slots|cpu|count)|(slots|cpu|count)[-_]max")
_LOGIN = ("username", "user-name", "user_name", "port")
_RANK = re.compile(
    rf"rank\s+([0-9]{{1,9}})=(?:{_HOST}|{_RELATIVE})(\s+slots?=[\w,;:*-]++)?(\s[^=]*)?", re.ASCII
)
_COUNT = re.compile("[0-9]{1,9}")


def _tightened(code: str) -> str:
    """With single spaces, and none around `=`."""
    return re.sub(" ?= ?", "=", " ".join(code.split()))


def _open_mpi_line(code: str, hosts_seen: set[str]) -> str | Flaw:
    host, *words = _tightened(code).split(" ")
    if host == "rank" or re.fullmatch(_RELATIVE, host):
        return code
    if not re.fullmatch(_HOST, host):
        name, colon, count = host.partition(":")
        if colon and _COUNT.fullmatch(count):
            return Flaw("is in MPICH's form", f"Write {quoted(f'{name} slots={count}')}.")
        mend = "Write one host on each line, as in `node1 slots=4`."
        return Flaw(f"starts with {quoted(host)}, which is no host's name", mend)
    slots = most = stray = ""
    for word in words:
        key, equals, value = word.partition("=")
        is_count = key in _SLOTS or _MOST_SLOTS.fullmatch(key)
        if is_count and not _COUNT.fullmatch(value):
            return Flaw(f"has {quoted(word)}, with no whole number", f"Write `{key}=N`.")
        if key in _SLOTS and (slots or host in hosts_seen):
            return Flaw(f"counts the slots of {quoted(host)} again", "Give each host one line.")
        if key in _SLOTS:
            slots = value
        elif is_count:
            most = value
        elif key in _LOGIN and value:
            continue
        elif equals or not re.fullmatch(r"[\w,:*@-]+", word, re.ASCII):
            return Flaw(f"has {quoted(word)}, which is not known", "Write `HOST slots=N`.")
        else:
            stray = stray or word
    hosts_seen.add(host)
    if slots and most and int(most) < int(slots):
        return Flaw("has fewer `max_slots` than `slots`", "Raise the first, or remove it.")
    if stray:
        mend = "Write one `HOST slots=N` on each line, and `#` before a comment."
        return Flaw(f"has {quoted(stray)} after its host, which is passed over", mend, False)
    return f"{host} slots={slots or most}" if slots or most else host


def read_for_open_mpi(text: str) -> Reading:
    last, hosts_seen = text.count("\n") + 1, set[str]()
    lines: list[str | Flaw] = []
    for number, code, stray in lines_of(text, without_c_comments(text)):
        flaw = stray or cut_short(code, number == last)
        lines.append(flaw or (code and _open_mpi_line(code, hosts_seen)))
    return reading_of(lines)


def _rank_line(code: str, ranks_seen: set[int], needs_slot: bool) -> str | Flaw:
    mend = "Write `rank N=HOST slot=LIST`, with no space inside the list."
    if not (entry := _RANK.fullmatch(_tightened(code))):
        return Flaw("does not place a rank", mend, is_fatal=needs_slot or "=" in code)
    if int(entry[1]) in ranks_seen:
        return Flaw(f"places rank {entry[1]} a second time", "Give each rank one line.")
    ranks_seen.add(int(entry[1]))
    if needs_slot and not entry[2]:
        return Flaw("names no slot", mend)
    if entry[3]:
        return Flaw(f"ends in {quoted(entry[3].strip())}, which is passed over", mend, False)
    return entry[0]


def read_rankfile(text: str, uses_prrte: bool) -> Reading:
    last, ranks_seen = text.count("\n") + 1, set[int]()
    lines: list[str | Flaw] = []
    for number, code, stray in lines_of(text, without_c_comments(text)):
        flaw = stray or cut_short(code, number == last)
        lines.append(flaw or (code and _rank_line(code, ranks_seen, not uses_prrte)))
    return reading_of(lines)


def as_hydra_reads(text: str, hydra: Software) -> str:
    """Without comments, and with a line's carriage return, which is a space to it, gone too."""
    numbers = tuple(map(int, re.findall(r"\d{1,6}", hydra.version or "")))
    takes_only_whole_lines = hydra.name == "mpich" and numbers >= (4, 3, 1)
    comment = r"(?m)^[ \t]*+#.*" if takes_only_whole_lines else "#.*"
    return re.sub(comment, "", text.replace("\r\n", "\n").removesuffix("\r"))


def late_comment(code: str) -> Flaw | None:
    """For a line of `as_hydra_reads`."""
    if re.search(r"(^|\s|\d)#", code):
        cause = "has a comment after other words, which Hydra does not take from MPICH 4.3.1 on"
        return Flaw(cause, "Put the comment on a line of its own.")
    return None


def _hydra_line(code: str, keys: tuple[str, ...]) -> str | Flaw:
    first, *words = code.split()
    host, _, count = first.partition(":")
    mend = "Write one `HOST` or `HOST:N` on each line, and `#` before a comment."
    if slots := re.search(r"\bslots ?= ?([0-9]{1,9})", " ".join(words)):
        return Flaw("is in Open MPI's form", f"Write {quoted(f'{host}:{slots[1]}')}.")
    if unknown := next((word for word in words if word.partition("=")[0] not in keys), None):
        return Flaw(f"has {quoted(unknown)} after its host", mend)
    if not re.fullmatch(_HOST, host):
        return Flaw(f"starts with {quoted(host)}, which is no host's name", mend)
    if count and not _COUNT.fullmatch(count):
        return Flaw(f"has {quoted(count)} for a count, which is no whole number", mend, False)
    bindings = [word for word in words if word.startswith("binding=")]
    return " ".join([first if count else host, *bindings])


def read_for_hydra(text: str, hydra: Software) -> Reading:
    keys = ("user",) if hydra.name == "intel" else ("user", "binding")
    lines: list[str | Flaw] = []
    for _, code, stray in lines_of(text, as_hydra_reads(text, hydra)):
        lines.append(stray or late_comment(code) or (code.strip() and _hydra_line(code, keys)))
    return reading_of(lines)
