"""Messages with which MPI libraries and launchers are known to flood a log, and what they mean."""

from typing import NamedTuple


class KnownMessage(NamedTuple):
    marks: tuple[str, ...]  # all of these are in the line
    meaning: str
    advice: str


_KNOWN = (
    KnownMessage(
        ("_gnix_dgram_alloc",),
        "Too many connections are being opened at once, as when MPI_Finalize contacts every other "
        "rank. libfabric's driver for Cray's network (GNI) has exhausted the datagrams with which "
        "it sets them up, and warns at each retry.",
        "See how the connections grow with the ranks in small runs with `mpiwhy scale`; "
        "a lower FI_LOG_LEVEL only hides the warning",
    ),
    KnownMessage(
        ("Read -1, expected", "errno"),
        "Open MPI's shared-memory transport could not read another rank's memory. With errno 1 "
        "the kernel forbids it, as many containers do.",
        "Set OMPI_MCA_btl_vader_single_copy_mechanism=none (Open MPI 4), "
        "or give the container CAP_SYS_PTRACE",
    ),
    KnownMessage(
        ("more process", "sent help message"),
        "Open MPI printed a help text once, and now counts the other ranks that had the same text.",
        "Read the first full text, earlier in the log",
    ),
    KnownMessage(
        ("unable to find any relevant network interfaces",),
        "Open MPI found no device for one kind of network, so it may be using a slower one.",
        "Check the network's drivers, or leave that kind out with `--mca btl ^NAME`",
    ),
    KnownMessage(
        ("mca_btl_tcp_frag_recv", "readv failed"),
        "Open MPI lost TCP connections, which usually follows the death of the rank at their "
        "other end.",
        "Look for the first error in the log",
    ),
    KnownMessage(
        ("btl_tcp", "connect() to", "failed"),
        "Open MPI cannot reach other ranks at an address that they announced.",
        "Name the interface that joins the nodes with `--mca btl_tcp_if_include NAME`",
    ),
    KnownMessage(
        ("unexpected tag-receive descriptor", "was not matched"),
        "As the job ended, the network library UCX held messages that were never received.",
        "Receive every message before MPI_Finalize",
    ),
    KnownMessage(
        ("was not returned to mpool",),
        "As the job ended, the network library UCX found requests or buffers still in use.",
        "Complete or free every request before MPI_Finalize",
    ),
    KnownMessage(
        ("UCX", "unused env variable"),
        "Each rank reports a UCX_ variable that this build of UCX does not read.",
        "Correct or unset the variable, or set UCX_WARN_UNUSED_ENV_VARS=n",
    ),
    KnownMessage(
        ("Please set max locked memory",),
        "The network library UCX must lock memory in RAM, and the ranks may lock too little.",
        "Raise `ulimit -l` where the ranks start; Slurm passes on the limit of the login node",
    ),
    KnownMessage(
        ("PMIX ERROR", "gds_ds"),
        "PMIx, through which ranks talk to the launcher, cannot use its shared memory. Often the "
        "launcher and the ranks have different versions of PMIx or different users.",
        "Set PMIX_MCA_gds=hash",
    ),
    KnownMessage(
        ("PMIX ERROR", "UNREACH"),
        "Ranks lost their connection (PMIx) to the launcher's process on their node, which "
        "usually follows the death of one of them.",
        "Look for the first error in the log",
    ),
    KnownMessage(
        ("step creation", "disabled, retrying"),
        "srun waits for CPUs or memory that other steps (runs of srun) of the same job hold.",
        "Give each step its share with `srun --exact` and `--mem`, or share with `--overlap`",
    ),
    KnownMessage(
        ("Socket timed out on send/recv operation",),
        "A Slurm daemon answers too slowly, as it does under many steps or queries at once.",
        "Start fewer steps at a time, and do not call squeue in a loop",
    ),
    KnownMessage(
        ("Authorization required, but no authorization protocol",),
        "Each rank tries to open an X display. In an MPI job that is usually hwloc, the library "
        "with which MPI reads the hardware, looking for GPUs.",
        "Set HWLOC_COMPONENTS=-gl",
    ),
)


def recognise(line: str) -> KnownMessage | None:
    for known in _KNOWN:
        if known.marks[0] in line and all(mark in line for mark in known.marks):
            return known
    return None
