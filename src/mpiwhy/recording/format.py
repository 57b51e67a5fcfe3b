"""The bytes of a node's file: a header, then frames that each hold one record."""

import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import msgspec

from mpiwhy.errors import UserError
from mpiwhy.recording.records import KINDS

FORMAT = 1
MAGIC = b"mpiwhy\r\n"
FILE_HEAD = struct.Struct("<8sI")
FRAME_HEAD = struct.Struct("<BII")  # kind, length, CRC-32 of the payload, starting from the kind
WINDOW_BYTES = 8192

_KIND_OF = {kind: number for number, kind in enumerate(KINDS)}
_encoder = msgspec.msgpack.Encoder()


def file_head() -> bytes:
    return FILE_HEAD.pack(MAGIC, FORMAT)


def frame(record: msgspec.Struct) -> bytes:
    payload = _encoder.encode(record)
    kind = _KIND_OF[type(record)]
    return FRAME_HEAD.pack(kind, len(payload), zlib.crc32(payload, kind)) + payload


class Frame(msgspec.Struct, frozen=True, gc=False):
    """Where a record's payload lies in a file."""

    kind: int
    at: int
    length: int
    checksum: int
    beginning: bytes  # of the payload: what was read along with the head, and mostly all of it


def frames_in(file: BinaryIO, size: int) -> Iterator[Frame]:
    """Long payloads are passed over, since most of a large file is never wanted."""
    at, head_bytes, unpack = FILE_HEAD.size, FRAME_HEAD.size, FRAME_HEAD.unpack_from
    while at + head_bytes <= size:
        file.seek(at)
        window, inside = file.read(min(WINDOW_BYTES, size - at)), 0
        if (last := len(window) - head_bytes) < 0:  # it has shrunk
            return
        while inside <= last:
            kind, length, checksum = unpack(window, inside)
            start = inside + head_bytes
            inside = start + length
            if not length or at + inside > size:
                return
            yield Frame(kind, at + start, length, checksum, window[start:inside])
        at += inside


def fault_in_head(head: bytes, name: str) -> str | None:
    if len(head) < FILE_HEAD.size:
        return "it is empty or cut short"
    magic, version = FILE_HEAD.unpack(head)
    if magic != MAGIC:
        return "it is not a file of mpiwhy's"
    if version > FORMAT:
        raise UserError(
            f"{name} has recording format {version}; this mpiwhy reads up to {FORMAT}.",
            "Upgrade mpiwhy.",
        )
    return None
