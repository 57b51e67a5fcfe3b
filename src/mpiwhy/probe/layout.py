"""Sizes and field order of the record in c/record.h, whose static assertions check them."""

import struct

from mpiwhy.phases import Phase, Timestamp

LAYOUT = 0x6D70_6977_6879_0008  # changes whenever the record or the table of calls does
MAX_SLOTS = 1024
MAX_ORIGINS = 64
NO_ORIGIN = 0xFFFF_FFFF
MASK_WORDS = 16
PATH_BYTES = 496
VERSION_BYTES = 512
MAX_WAITS = 64
STACK_BYTES = 512 * 1024
MAX_OBJECTS = 2048
OBJECT_PATH_BYTES = 256 * 1024
MAX_PORTS = 32
IPV6_PORT = 1 << 16  # added to a port, as the two families count theirs apart
MAX_CONNECTIONS = 320
MAX_CALLS = 256
DETAIL_BYTES = 64
TEXT_BYTES = 256 * 1024
WAIT_KINDS = ("fence", "barrier", "sleep", "lookup")

HEADER = struct.Struct(f"=Q5i5I{len(Timestamp)}Q")
LIBRARY = struct.Struct(f"={PATH_BYTES}s{VERSION_BYTES}s")
SLOT_STATE = struct.Struct("=HBB")
SLOT = struct.Struct("=HBBi5QI4xQ3Q")
COUNTERS = struct.Struct("=3Q")
ORIGIN = struct.Struct(f"=2Q{PATH_BYTES}s")
TOTALS = struct.Struct(f"=i7I{len(Phase)}I{len(Phase)}I{MAX_PORTS}I")
IDLE_YIELDS = -1  # other values are nanoseconds of sleep
CONTROL = struct.Struct("=i2I4x")
MOVE_PINS, MOVE_SPREADS = 1, 2
WAIT = struct.Struct(f"=3BxI2Q{DETAIL_BYTES}s3Q2IQ")
OBJECT = struct.Struct("=3Q16xQ")
CONNECTION = struct.Struct("=16sHBB")
FIELD_HEAD = struct.Struct("=cI")


def _padded(size: int) -> int:
    return -(-size // 128) * 128


MASK_AT = SLOT.size + len(Timestamp) * COUNTERS.size
MASK_BYTES = 8 * MASK_WORDS
HEADER_BYTES = _padded(HEADER.size + LIBRARY.size)
SLOT_BYTES = _padded(MASK_AT + MASK_BYTES + 4 * 8)
ORIGINS_AT = HEADER_BYTES + MAX_SLOTS * SLOT_BYTES
TOTALS_AT = ORIGINS_AT + MAX_ORIGINS * ORIGIN.size
CONTROL_AT = TOTALS_AT + -(-TOTALS.size // 8) * 8
WAITS_AT = CONTROL_AT + CONTROL.size + 2 * MASK_BYTES
STACKS_AT = WAITS_AT + MAX_WAITS * WAIT.size
OBJECTS_AT = STACKS_AT + STACK_BYTES + 8
OBJECT_PATHS_AT = OBJECTS_AT + MAX_OBJECTS * OBJECT.size
CONNECTIONS_AT = OBJECT_PATHS_AT + OBJECT_PATH_BYTES
YIELDED_AT = CONNECTIONS_AT + MAX_CONNECTIONS * CONNECTION.size
TEXT_AT = YIELDED_AT + MAX_CALLS + 8
RECORD_BYTES = _padded(TEXT_AT + TEXT_BYTES)
