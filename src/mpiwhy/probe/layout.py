"""Sizes and field order of the record in c/record.h, whose static assertions check them."""

import struct

LAYOUT = 0x6D70_6977_6879_0007  # changes whenever the record or the table of calls does
MAX_LANES = 1024
MAX_ORIGINS = 64
NO_ORIGIN = 0xFFFF_FFFF
MASK_WORDS = 16
PATH_BYTES = 496
VERSION_BYTES = 512
MAX_WAITS = 64
MAX_FRAMES = 16
MAX_CODE_FILES = 32
MAX_PORTS = 32
IPV6_PORT = 1 << 16  # added to a port, as the two families count theirs apart
MAX_LINKS = 320
MAX_CALLS = 256
DETAIL_BYTES = 64
TEXT_BYTES = 256 * 1024
MOMENTS = ("loaded", "init_entered", "init_left", "finalize_entered", "finalize_left", "exited")
PHASES = ("launch", "init", "run", "finalize", "exit")
WAIT_KINDS = ("fence", "barrier", "sleep", "lookup")

HEADER = struct.Struct(f"=Q4i4I{len(MOMENTS)}Q")
LIBRARY = struct.Struct(f"={PATH_BYTES}s{VERSION_BYTES}s")
LANE_STATE = struct.Struct("=HBB")
LANE = struct.Struct("=HBBi4QI4xQ3Q")
COUNTERS = struct.Struct("=3Q")
ORIGIN = struct.Struct(f"=2Q{PATH_BYTES}s")
TALLY = struct.Struct(f"=i7I{len(PHASES)}I{len(PHASES)}I{MAX_PORTS}I")
IDLE_YIELDS = -1  # other values are nanoseconds of sleep
CONTROL = struct.Struct("=i3I")
WAIT = struct.Struct(f"=4BI2Q{DETAIL_BYTES}s{2 * MAX_FRAMES}I")
LINK = struct.Struct("=16sHBB")
FIELD_HEAD = struct.Struct("=cI")


def _padded(size: int) -> int:
    return -(-size // 128) * 128


MASK_AT = LANE.size + len(MOMENTS) * COUNTERS.size
MASK_BYTES = 8 * MASK_WORDS
HEADER_BYTES = _padded(HEADER.size + LIBRARY.size)
LANE_BYTES = _padded(MASK_AT + MASK_BYTES + 3 * 8)
ORIGINS_AT = HEADER_BYTES + MAX_LANES * LANE_BYTES
TALLY_AT = ORIGINS_AT + MAX_ORIGINS * ORIGIN.size
CONTROL_AT = TALLY_AT + -(-TALLY.size // 8) * 8
WAITS_AT = CONTROL_AT + CONTROL.size + 2 * MASK_BYTES
CODE_FILES_AT = WAITS_AT + MAX_WAITS * WAIT.size
LINKS_AT = CODE_FILES_AT + MAX_CODE_FILES * PATH_BYTES
YIELDED_AT = LINKS_AT + MAX_LINKS * LINK.size
TEXT_AT = YIELDED_AT + MAX_CALLS
RECORD_BYTES = _padded(TEXT_AT + TEXT_BYTES)
