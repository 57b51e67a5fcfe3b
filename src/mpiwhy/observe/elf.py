"""Two questions about a 64-bit ELF file, answered without parsing its whole symbol table."""

import mmap
import struct
from functools import lru_cache

from mpiwhy.observe import procfs

_HEADER = struct.Struct("<5s27x2Q6x4H")
_SECTION = struct.Struct("<4xI16x2QI")
_SYMBOL_BYTES, _VALUE_AT = 24, 8
_SYMTAB, _DYNSYM, _INTERPRETER = 2, 11, 3


def _mapped(path: str) -> mmap.mmap:
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)


@lru_cache(maxsize=256)
def is_static(path: str) -> bool:
    try:
        with _mapped(path) as elf:
            magic, segments, _, size, count, _, _ = _HEADER.unpack_from(elf)
            kinds = [struct.unpack_from("<I", elf, segments + i * size)[0] for i in range(count)]
    except (OSError, ValueError, struct.error):
        return False
    return magic == b"\x7fELF\x02" and _INTERPRETER not in kinds


@lru_cache(maxsize=1024)
def symbol_at(path: str, address: int) -> str:
    """The name of the function that starts at `address`; empty if the file does not say."""
    try:
        with _mapped(path) as elf:
            _, _, table, _, _, size, count = _HEADER.unpack_from(elf)
            sections = [_SECTION.unpack_from(elf, table + i * size) for i in range(count)]
            for kind, start, length, names in sections:
                at = start
                while kind in (_SYMTAB, _DYNSYM) and at >= 0:
                    at = elf.find(struct.pack("<Q", address), at + 1, start + length)
                    if at >= 0 and (at - start) % _SYMBOL_BYTES == _VALUE_AT:
                        name = sections[names][1] + struct.unpack_from("<I", elf, at - _VALUE_AT)[0]
                        if found := elf[name : name + 200].partition(b"\0")[0]:
                            return procfs.text(found)
    except (OSError, ValueError, IndexError, struct.error):
        pass
    return ""
