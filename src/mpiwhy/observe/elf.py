"""A few questions about a 64-bit ELF file. An ELF library would take longer to import."""

import mmap
import struct
from functools import lru_cache

from mpiwhy.observe import procfs

_HEADER = struct.Struct("<5s27x2Q6x4H")
_SECTION = struct.Struct("<4xI16x2QI")
_SEGMENT = struct.Struct("<I4x2Q8xQ")
_SYMTAB, _DYNSYM, _LOAD, _INTERPRETER = 2, 11, 1, 3
_UNREADABLE = (OSError, ValueError, TypeError, IndexError, OverflowError, struct.error)


def _mapped(path: str) -> mmap.mmap:
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)


@lru_cache(maxsize=256)
def is_static(path: str) -> bool:
    try:
        with _mapped(path) as elf:
            magic, segments, _, size, count, _, _ = _HEADER.unpack_from(elf)
            kinds = [struct.unpack_from("<I", elf, segments + i * size)[0] for i in range(count)]
    except _UNREADABLE:
        return False
    return magic == b"\x7fELF\x02" and _INTERPRETER not in kinds


def _symbol_around(elf: mmap.mmap, address: int) -> str:
    _, _, table, _, _, size, count = _HEADER.unpack_from(elf)
    sections = [_SECTION.unpack_from(elf, table + i * size) for i in range(count)]
    for kind, start, length, names in sections:
        if kind not in (_SYMTAB, _DYNSYM):
            continue
        words = memoryview(elf[start : start + length]).cast("Q")
        for head, value, extent in zip(words[::3], words[1::3], words[2::3], strict=True):
            if value <= address < value + extent:
                name = sections[names][1] + (head & 0xFFFF_FFFF)
                return procfs.text(elf[name : name + 200].partition(b"\0")[0])
    return ""


@lru_cache(maxsize=4096)
def symbol_at(path: str, address: int) -> str:
    """The name of the function that holds `address`; empty if the file does not say."""
    try:
        with _mapped(path) as elf:
            return _symbol_around(elf, address)
    except _UNREADABLE:
        return ""


def address_of(path: str, offset: int) -> int:
    """The address, as the file's symbols have it, of the byte at `offset`."""
    try:
        with _mapped(path) as elf:
            _, table, _, size, count, _, _ = _HEADER.unpack_from(elf)
            segments = [_SEGMENT.unpack_from(elf, table + i * size) for i in range(count)]
    except _UNREADABLE:
        return offset
    shifts = (
        at - start for kind, start, at, n in segments if kind == _LOAD and 0 <= offset - start < n
    )
    return offset + int(next(shifts, 0))
