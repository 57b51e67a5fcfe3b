"""Sizes and field order of the record in c/record.h, whose static assertions check them."""

import struct

from mpiwhy.activities import REQUESTS, Activity
from mpiwhy.phases import Phase, Timestamp

LAYOUT = 0x6D70_6977_6879_0009  # changes whenever the record or the table of calls does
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
MAX_CALLS = 272
DETAIL_BYTES = 64
TEXT_BYTES = 256 * 1024
WAIT_KINDS = ("fence", "barrier", "sleep", "lookup")

HEADER = struct.Struct(f"=Q5i5I{len(Timestamp)}Q")
LIBRARY = struct.Struct(f"={PATH_BYTES}s{VERSION_BYTES}s")
SLOT_STATE = struct.Struct("=HBB")
SLOT = struct.Struct("=HBBi5Q8xQ8xI4xQ3Q")
UNTIMED_LEFT_AT = 48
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


def _padded(size: int, multiple: int = 128) -> int:
    return -(-size // multiple) * multiple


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

# Timing; see c/timers.c
MAX_TIMERS = 4  # threads that call MPI
MAX_SITES = 768
HOT_PLACES, MAX_HOT_SITES = 256, 128
MAX_FILES, NO_FILE = 64, 250
MAX_INSTANTS = 2048
MAX_LONG_ONES = 256
MAX_STEPS = 4
MAX_NEIGHBOURS = 64
MAX_SCRIPT_LINES, FUNCTION_BYTES, SCRIPT_BYTES = 512, 60, 256
MOST_ARGUMENTS = 12
ACTIVITY_COUNT, REQUEST_COUNT = len(Activity), len(REQUESTS)
FIRST_PERIOD_NS = 1 << 19
CALL_SHIFT = 52  # in a site's key
IN_CALL = 1 << 15  # added to an instant's site
LOOKED_AT = -(1 << 60)

TIMING = struct.Struct("=4Q4I8x")
SCRIPT_LINE = struct.Struct(f"=I{FUNCTION_BYTES}s{SCRIPT_BYTES}s")
HOT_SITE = struct.Struct("=Q2I")
SITE = struct.Struct("=6Q2H44x")
FILE_USE = struct.Struct(f"={4 + 2 * REQUEST_COUNT}Q")
TIMER_TOTALS = struct.Struct(f"={2 * ACTIVITY_COUNT + 12}Q8I")

TIMING_AT = TEXT_AT + TEXT_BYTES
FILE_NAMES_AT = TIMING_AT + TIMING.size
SCRIPT_LINES_AT = FILE_NAMES_AT + (MAX_FILES + 1) * PATH_BYTES
TIMERS_AT = _padded(SCRIPT_LINES_AT + MAX_SCRIPT_LINES * SCRIPT_LINE.size, 4096)
# Inside a timer:
SITES_AT = HOT_PLACES * HOT_SITE.size
FILE_USES_AT = SITES_AT + MAX_SITES * SITE.size
INSTANT_MPI_AT = FILE_USES_AT + MAX_FILES * FILE_USE.size
INSTANT_IO_AT = INSTANT_MPI_AT + 8 * MAX_INSTANTS
INSTANT_SITES_AT = INSTANT_IO_AT + 8 * MAX_INSTANTS
INSTANT_LEFT_AT = INSTANT_SITES_AT + 2 * MAX_INSTANTS
LONG_ONES_AT = INSTANT_LEFT_AT + MAX_INSTANTS
STEPS_AT = LONG_ONES_AT + 2 * 16 * MAX_LONG_ONES
NEIGHBOURS_AT = STEPS_AT + 8 * MAX_STEPS
TIMER_TOTALS_AT = NEIGHBOURS_AT + 4 * MAX_NEIGHBOURS
TIMER_PRIVATE_AT = TIMER_TOTALS_AT + TIMER_TOTALS.size
TIMER_BYTES = _padded(TIMER_PRIVATE_AT + 4 * MAX_SITES + 384, 4096)
RECORD_BYTES = TIMERS_AT + MAX_TIMERS * TIMER_BYTES
