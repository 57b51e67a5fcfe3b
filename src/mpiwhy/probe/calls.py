"""The MPI calls that the probe wraps. A call's position in `CALLS` is its id in the record."""

from enum import IntEnum
from typing import Literal, NamedTuple

from mpiwhy.activities import FORMAT, PICKLE, REQUESTS, SLEEP

Kind = Literal["none", "init", "finalize", "wait", "poll", "post", "file", "abort"]


class Call(NamedTuple):
    name: str
    kind: Kind
    arguments: int
    flag: int | None  # for a poll: the argument that stays 0 when nothing had arrived


# Name/arguments[/flag]. A "+" adds the large-count form. A library need not have them all.
_TABLE: dict[Kind, str] = {
    "init": "Init/2 Init_thread/4 Session_init/3",
    "finalize": "Finalize/0 Session_finalize/1",
    "wait": """
        Send+/6 Ssend+/6 Rsend+/6 Bsend+/6 Recv+/7 Mrecv+/5 Sendrecv+/12 Sendrecv_replace+/9
        Probe/4 Mprobe/5 Wait/2 Waitall/3 Waitany/4 Waitsome/5 Buffer_detach+/2
        Barrier/1 Bcast+/5 Reduce+/7 Allreduce+/6 Scan+/6 Exscan+/6
        Reduce_scatter+/6 Reduce_scatter_block+/6 Gather+/8 Gatherv+/9 Scatter+/8 Scatterv+/9
        Allgather+/7 Allgatherv+/8 Alltoall+/7 Alltoallv+/9 Alltoallw+/9
        Neighbor_allgather+/7 Neighbor_allgatherv+/8 Neighbor_alltoall+/7
        Neighbor_alltoallv+/9 Neighbor_alltoallw+/9
        Comm_dup/2 Comm_dup_with_info/3 Comm_split/4 Comm_split_type/5 Comm_create/3
        Comm_create_group/4 Comm_create_from_group/5 Comm_disconnect/1 Comm_accept/5
        Comm_connect/5 Comm_spawn/8 Comm_spawn_multiple/9 Intercomm_create/6 Intercomm_merge/3
        Intercomm_create_from_groups/8 Cart_create/6 Cart_sub/3 Graph_create/6
        Dist_graph_create/9 Dist_graph_create_adjacent/10
        Win_create+/6 Win_allocate+/6 Win_allocate_shared+/6 Win_create_dynamic/3 Win_free/1
        Win_fence/2 Win_start/3 Win_complete/1 Win_wait/1 Win_lock/4 Win_unlock/2 Win_lock_all/2
        Win_unlock_all/1 Win_flush/2 Win_flush_all/1 Win_flush_local/2 Win_flush_local_all/1
    """,
    "poll": """
        Test/3/1 Testall/4/2 Testany/5/3 Testsome/5/2 Iprobe/5/3 Improbe/6/3
        Request_get_status/3/1 Win_test/2/1 Parrived/3/2
    """,
    "post": """
        Isend+/7 Issend+/7 Irecv+/7 Start/1 Startall/2 Ibarrier/2 Ibcast+/6 Iallreduce+/7
        Ibsend+/7 Irsend+/7 Ireduce+/8 Iallgather+/8 Ialltoall+/8 Ialltoallv+/10
        Send_init+/7 Recv_init+/7 Put+/8 Get+/8 Accumulate+/9 Fetch_and_op/7 Compare_and_swap/7
    """,
    "file": """
        File_open/5 File_close/1 File_sync/1 File_set_view/6 File_read+/5 File_write+/5
        File_read_at+/6 File_write_at+/6 File_read_all+/5 File_write_all+/5
        File_read_at_all+/6 File_write_at_all+/6 File_read_ordered+/5 File_write_ordered+/5
        File_read_shared+/5 File_write_shared+/5 File_iread_at+/6 File_iwrite_at+/6
        File_set_size/2 File_preallocate/2
    """,
    "abort": "Abort/2",
}
# After one of these, a rank can wait for a rank of another job.
JOINING = {f"MPI_Comm_{name}" for name in ("accept", "connect", "spawn", "spawn_multiple")}


def _rows(kind: Kind, entry: str) -> list[Call]:
    marked, arguments, *flag = entry.split("/")
    name = "MPI_" + marked.rstrip("+")
    call = Call(name, kind, int(arguments), int(flag[0]) if flag else None)
    return [call, call._replace(name=name + "_c")] if "+" in marked else [call]


CALLS = [Call("", "none", 0, None)] + [
    call for kind, text in _TABLE.items() for entry in text.split() for call in _rows(kind, entry)
]
# What the probe times. Those that are not MPI's follow the others.
TIMED = [*(call.name for call in CALLS), *REQUESTS, FORMAT, SLEEP, PICKLE]


class Role(IntEnum):
    """What a call's arguments can tell."""

    NOTHING = 0
    TO_ONE = 1
    FROM_ONE = 2
    TOGETHER = 3
    IN_STEP = 4  # and no rank leaves before all have come
    EACH_ITS_OWN = 5  # its count is a list
    READS_FILE = 6  # this and those after it are on files
    WRITES_FILE = 7
    OPENS_FILE = 8
    CLOSES_FILE = 9
    SYNCS_FILE = 10


class Shape(NamedTuple):
    """Positions among the arguments. Count and type are a pair that every rank must give, unless
    `buffer` is MPI_IN_PLACE or `peer`, which may be a root, is no rank."""

    role: Role = Role.NOTHING
    buffer: int = -1
    elements: int = -1
    datatype: int = -1
    peer: int = -1
    communicator: int = -1


_SHAPES = {
    "Send Ssend Rsend Bsend Isend Issend Ibsend Irsend Send_init": (Role.TO_ONE, -1, 1, 2, 3, 5),
    "Recv Irecv Recv_init": (Role.FROM_ONE, -1, 1, 2, 3, 5),
    "Sendrecv": (Role.FROM_ONE, -1, 6, 7, 8, 10),
    "Sendrecv_replace": (Role.FROM_ONE, -1, 1, 2, 5, 7),
    "Probe Mprobe Iprobe Improbe": (Role.FROM_ONE, -1, -1, -1, 0, 2),
    "Put Get Accumulate": (Role.TO_ONE, -1, 1, 2, 3, -1),
    "Barrier": (Role.IN_STEP, -1, -1, -1, -1, 0),
    "Allreduce": (Role.IN_STEP, -1, 2, 3, -1, 5),
    "Allgather Alltoall": (Role.IN_STEP, -1, 4, 5, -1, 6),
    "Iallgather Ialltoall": (Role.TOGETHER, -1, 4, 5, -1, 6),
    "Bcast Ibcast": (Role.TOGETHER, -1, 1, 2, 3, 4),
    "Reduce Ireduce": (Role.TOGETHER, -1, 2, 3, 5, 6),
    "Scan Exscan Reduce_scatter_block Iallreduce": (Role.TOGETHER, -1, 2, 3, -1, 5),
    "Reduce_scatter": (Role.EACH_ITS_OWN, -1, 2, 3, -1, 5),
    "Gather": (Role.TOGETHER, 0, 1, 2, 6, 7),
    "Gatherv": (Role.TOGETHER, 0, 1, 2, 7, 8),
    "Scatter": (Role.TOGETHER, 3, 4, 5, 6, 7),
    "Scatterv": (Role.TOGETHER, 4, 5, 6, 7, 8),
    "Allgatherv": (Role.EACH_ITS_OWN, -1, 4, 6, -1, 7),
    "Alltoallv Ialltoallv": (Role.EACH_ITS_OWN, -1, 5, 7, -1, 8),
    "Alltoallw": (Role.TOGETHER, -1, -1, -1, -1, 8),
    "Ibarrier Comm_dup Comm_split Comm_split_type Comm_create Cart_create": (
        *(Role.TOGETHER, -1, -1, -1, -1, 0),
    ),
    "File_read File_read_all File_read_ordered File_read_shared": (Role.READS_FILE, -1, 2, 3),
    "File_write File_write_all File_write_ordered File_write_shared": (Role.WRITES_FILE, -1, 2, 3),
    "File_read_at File_read_at_all File_iread_at": (Role.READS_FILE, -1, 3, 4),
    "File_write_at File_write_at_all File_iwrite_at": (Role.WRITES_FILE, -1, 3, 4),
    "File_open": (Role.OPENS_FILE, -1, -1, -1, -1, 0),
    "File_close": (Role.CLOSES_FILE,),
    "File_sync File_set_view File_set_size File_preallocate": (Role.SYNCS_FILE,),
}
_SHAPE_OF = {f"MPI_{name}": shape for names, shape in _SHAPES.items() for name in names.split()}


def shape_of(call: Call) -> Shape:
    role, *places = _SHAPE_OF.get(call.name.removesuffix("_c"), (Role.NOTHING,))
    return Shape(Role(role), *places)
