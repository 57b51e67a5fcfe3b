"""A few questions about a 64-bit ELF file. An ELF library would take longer to import."""

import mmap
import struct
from functools import lru_cache

from mpiwhy.observe import procfs

_HEADER = struct.Struct("<32x2Q6x4H")
_SECTION = struct.Struct("<4xI16x2QI")
_SEGMENT = struct.Struct("<I4x2Q8xQ")
_SYMTAB, _DYNSYM = 2, 11
LOAD, DYNAMIC, _INTERPRETER = 1, 2, 3
_UNREADABLE = (OSError, ValueError, TypeError, IndexError, OverflowError, struct.error)


def mapped(path: str) -> mmap.mmap:
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)


def segments(elf: mmap.mmap) -> list[tuple[int, int, int, int]]:
    """The kind of each, its offset in the file, its address, and its size in the file."""
    table, _, size, count, _, _ = _HEADER.unpack_from(elf)
    return [_SEGMENT.unpack_from(elf, table + i * size) for i in range(count)]


@lru_cache(maxsize=256)
def is_static(path: str) -> bool:
    try:
        with mapped(path) as elf:
            magic, kinds = elf[:5], [kind for kind, *_ in segments(elf)]
    except _UNREADABLE:
        return False
    return magic == b"\x7fELF\x02" and _INTERPRETER not in kinds


def _symbol_around(elf: mmap.mmap, address: int) -> str:
    _, table, _, _, size, count = _HEADER.unpack_from(elf)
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
        with mapped(path) as elf:
            return _symbol_around(elf, address)
    except _UNREADABLE:
        return ""


def address_of(path: str, offset: int) -> int:
    """The address, as the file's symbols have it, of the byte at `offset`."""
    try:
        with mapped(path) as elf:
            parts = segments(elf)
    except _UNREADABLE:
        return offset
    shifts = (
        at - start for kind, start, at, n in parts if kind == LOAD and 0 <= offset - start < n
    )
    return offset + next(shifts, 0)
