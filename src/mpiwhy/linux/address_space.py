"""Which file an address of a process belongs to, and where mpiwhy can open that file."""

import os
from collections.abc import Callable
from functools import lru_cache

from msgspec import Struct

from mpiwhy.linux import elf, procfs
from mpiwhy.recording.records import Frame

_PAGE_BYTES = 4096  # no two files share one


class Mapping(Struct, frozen=True):
    start: int
    end: int
    base: int  # added to the addresses of the file's symbols
    path: str


def root_of(pid: int, mounts: str = "") -> str:
    """What to put before a path of that process. In a container, the host's file of the same name
    is another file. `mounts` names its mount namespace, for a process that may have ended."""
    is_ours = (mounts or procfs.mount_namespace(pid)) in ("", procfs.mount_namespace(os.getpid()))
    return "" if is_ours else f"/proc/{pid}/root"


class AddressSpace:
    def __init__(self, root: str, mapping_at: Callable[[int], Mapping | None]) -> None:
        self._root = root
        self.mapping_at = mapping_at

    @classmethod
    def of_process(cls, pid: int) -> "AddressSpace":
        root, found = root_of(pid), procfs.code_mappings(pid, with_vdso=True)
        known: dict[int, Mapping] = {}

        def mapping_at(address: int) -> Mapping | None:
            for start, end, offset, path in found:
                if start <= address < end:
                    if start not in known:
                        base = start - offset - elf.code_shift(openable(root, path), offset)
                        known[start] = Mapping(start, end, base, path)
                    return known[start]
            return None

        return cls(root, mapping_at)

    @classmethod
    def of_listing(cls, root: str, loaded: list[Mapping]) -> "AddressSpace":
        """A later entry of `loaded` has replaced an earlier one at the same place."""

        @lru_cache(maxsize=256)
        def on_page(page: int) -> Mapping | None:
            start, end = page * _PAGE_BYTES, (page + 1) * _PAGE_BYTES
            return next((m for m in reversed(loaded) if m.start < end and start < m.end), None)

        return cls(root, lambda address: on_page(address // _PAGE_BYTES))

    def openable(self, path: str) -> str:
        return openable(self._root, path)

    def frame_at(self, address: int) -> Frame:
        """For a return address, which may lie just past the function that made the call."""
        if not (mapping := self.mapping_at(address - 1)):
            return Frame("", "")
        offset = address - mapping.base
        function = elf.symbol_at(self.openable(mapping.path), offset - 1)
        return Frame(function, mapping.path, "", offset)


def openable(root: str, path: str) -> str:
    if "linux-vdso" in path or path == procfs.VDSO:
        return procfs.VDSO
    return root + path if path.startswith("/") else path
