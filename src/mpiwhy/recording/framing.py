"""The bytes of a node's file: a header, then frames that each hold one record."""

import struct
import zlib

import msgspec

from mpiwhy.recording.records import KINDS

FORMAT = 1
MAGIC = b"mpiwhy\r\n"
SUFFIX = ".node"
LATEST_SUFFIX = ".latest"
FILE_HEAD = struct.Struct("<8sI")
FRAME_HEAD = struct.Struct("<BII")  # kind, length, CRC-32 of the payload, starting from the kind

_KIND_OF = {kind: number for number, kind in enumerate(KINDS)}
_encoder = msgspec.msgpack.Encoder()


def file_head() -> bytes:
    return FILE_HEAD.pack(MAGIC, FORMAT)


def frame(record: msgspec.Struct) -> bytes:
    payload = _encoder.encode(record)
    kind = _KIND_OF[type(record)]
    return FRAME_HEAD.pack(kind, len(payload), zlib.crc32(payload, kind)) + payload
