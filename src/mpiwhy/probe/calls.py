"""The MPI calls that the probe wraps. A call's position in `CALLS` is its id in the record."""

from typing import Literal, NamedTuple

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
        Put+/8 Get+/8 Accumulate+/9
    """,
    "file": """
        File_open/5 File_close/1 File_sync/1 File_set_view/6 File_read+/5 File_write+/5
        File_read_at+/6 File_write_at+/6 File_read_all+/5 File_write_all+/5
        File_read_at_all+/6 File_write_at_all+/6 File_read_ordered+/5 File_write_ordered+/5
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
