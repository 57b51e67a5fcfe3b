"""A few questions about a 64-bit ELF file. An ELF library would take longer to import."""

import mmap
import os
import struct
from collections.abc import Iterator
from functools import lru_cache

from mpiwhy.linux import procfs

_HEADER = struct.Struct("<32x2Q6x4H")
_SECTION = struct.Struct("<4xI16x2QI")
_SEGMENT = struct.Struct("<I4x2Q8xQ")
_SEGMENT_IN_MEMORY = struct.Struct("<2I8xQ16xQ")
_SYMTAB, _DYNSYM = 2, 11
_EXECUTABLE, _WRITABLE, _RELRO = 1, 2, 0x6474E552
LOAD, DYNAMIC, _INTERPRETER = 1, 2, 3
UNREADABLE = (OSError, ValueError, TypeError, IndexError, OverflowError, struct.error)


def _vdso() -> mmap.mmap:
    """Every process of a node has the same."""
    mappings = procfs.code_mappings(os.getpid(), with_vdso=True)
    start, end = [each[:2] for each in mappings if each[3] == procfs.VDSO].pop()
    copy = mmap.mmap(-1, end - start)
    copy.write(procfs.memory(os.getpid(), start, end - start))
    copy.seek(0)
    return copy


def mapped(path: str) -> mmap.mmap:
    if path == procfs.VDSO:
        return _vdso()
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
    except UNREADABLE:
        return False
    return magic == b"\x7fELF\x02" and _INTERPRETER not in kinds


def mentions(path: str, symbol: str) -> bool:
    try:
        with mapped(path) as elf:
            return elf.find(symbol.encode() + b"\0") >= 0
    except UNREADABLE:
        return False


def _symbol_tables(elf: mmap.mmap) -> Iterator[tuple[Iterator[tuple[int, int, int]], int]]:
    """The symbols of each, as head, address and size; and where their names are."""
    _, table, _, _, size, count = _HEADER.unpack_from(elf)
    sections = [_SECTION.unpack_from(elf, table + i * size) for i in range(count)]
    for kind, start, length, names in sections:
        if kind in (_SYMTAB, _DYNSYM):
            words = memoryview(elf[start : start + length]).cast("Q")
            yield zip(words[::3], words[1::3], words[2::3], strict=True), sections[names][1]


def _name(elf: mmap.mmap, names: int, head: int) -> str:
    at = names + (head & 0xFFFF_FFFF)
    return procfs.text(elf[at : at + 200].partition(b"\0")[0])


def _symbol_around(elf: mmap.mmap, address: int) -> str:
    for symbols, names in _symbol_tables(elf):
        for head, value, extent in symbols:
            if value <= address < value + extent:
                return _name(elf, names, head)
    return ""


@lru_cache(maxsize=64)
def variable_named(path: str, name: str, size: int) -> int | None:
    """Its address, if the file has exactly one of that name and size."""
    try:
        with mapped(path) as elf:
            found = {
                value
                for symbols, names in _symbol_tables(elf)
                for head, value, extent in symbols
                if extent == size and _name(elf, names, head) == name
            }
    except UNREADABLE:
        return None
    return found.pop() if len(found) == 1 else None


def data_of(path: str) -> tuple[int, int]:
    """The address and size of a file's variables, from .data to the end of .bss."""
    try:
        with mapped(path) as elf:
            table, _, size, count, _, _ = _HEADER.unpack_from(elf)
            parts = [_SEGMENT_IN_MEMORY.unpack_from(elf, table + i * size) for i in range(count)]
    except UNREADABLE:
        return 0, 0
    # Of several segments that are written to, the linker's own tables take the others.
    spans = [(at, at + n) for kind, flags, at, n in parts if kind == LOAD and flags & _WRITABLE]
    fixed_until = max((at + n for kind, _, at, n in parts if kind == _RELRO), default=0)
    start, end = next(((a, b) for a, b in spans if b > fixed_until), (0, 0))
    start = max(start, fixed_until) & ~7
    return start, max(0, end - start)


@lru_cache(maxsize=4096)
def symbol_at(path: str, address: int) -> str:
    """The name of the function that holds `address`; empty if the file does not say."""
    try:
        with mapped(path) as elf:
            return _symbol_around(elf, address)
    except UNREADABLE:
        return ""


def code_address_of(path: str, offset: int) -> int:
    """The address, as the file's symbols have it, of the byte of code at `offset`."""
    try:
        with mapped(path) as elf:
            table, _, size, count, _, _ = _HEADER.unpack_from(elf)
            flags = [elf[table + i * size + 4] for i in range(count)]
            parts = zip(segments(elf), flags, strict=True)
    except UNREADABLE:
        return offset
    # One page of the file can belong to several segments, and a mapping starts at a page.
    code = [part for part, flag in parts if part[0] == LOAD and flag & _EXECUTABLE]
    return offset + next((at - start for _, start, at, size in code if offset < start + size), 0)


def offset_of(parts: list[tuple[int, int, int, int]], address: int) -> int:
    """For a file's `segments`. Raises IndexError if the file has no such byte."""
    loads = [(start, at, size) for kind, start, at, size in parts if kind == LOAD]
    return [start + address - at for start, at, size in loads if 0 <= address - at < size].pop()


def bytes_at(path: str, address: int, size: int) -> bytes:
    try:
        with mapped(path) as elf:
            offset = offset_of(segments(elf), address)
            return elf[offset : offset + size]
    except UNREADABLE:
        return b""
