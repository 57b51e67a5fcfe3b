"""Sizes and field order of the record in c/record.h, whose static assertions check them."""

import struct

LAYOUT = 0x6D70_6977_6879_0001  # changes whenever the record or the table of calls does
MAX_LANES = 1024
MAX_ORIGINS = 64
NO_ORIGIN = 0xFFFF_FFFF
MASK_WORDS = 16
PATH_BYTES = 496
VERSION_BYTES = 512
TEXT_BYTES = 256 * 1024
MOMENTS = ("loaded", "init_entered", "init_left", "finalize_entered", "finalize_left", "exited")

HEADER = struct.Struct(f"=Q4i4I{len(MOMENTS)}Q")
LIBRARY = struct.Struct(f"={PATH_BYTES}s{VERSION_BYTES}s")
LANE_STATE = struct.Struct("=HBB")
LANE = struct.Struct("=HBBi4Q2I2Q3Q")
COUNTERS = struct.Struct("=3Q")
ORIGIN = struct.Struct(f"=2Q{PATH_BYTES}s")
FIELD_HEAD = struct.Struct("=cI")


def _padded(size: int) -> int:
    return -(-size // 128) * 128


MASK_AT = LANE.size + len(MOMENTS) * COUNTERS.size
MASK_BYTES = 8 * MASK_WORDS
HEADER_BYTES = _padded(HEADER.size + LIBRARY.size)
LANE_BYTES = _padded(MASK_AT + MASK_BYTES + 3 * 8)
ORIGINS_AT = HEADER_BYTES + MAX_LANES * LANE_BYTES
TEXT_AT = ORIGINS_AT + MAX_ORIGINS * ORIGIN.size
RECORD_BYTES = TEXT_AT + TEXT_BYTES
