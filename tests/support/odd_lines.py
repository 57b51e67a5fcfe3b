"""Launch lines made of the launchers' own words, in any order and with any values."""

LAUNCHERS = ("openmpi-4.1", "openmpi-5.0", "mpich-5.0", "intel-2021.19", "srun-22.05", "srun-24.05")
_COUNTS = ("1", "2", "2", "3", "4", "8", "17")
_HOSTS = ("localhost", "a", "a:2,b:2", "a,a,b", "a:0", "a:", "n[1-2]")
_LEVELS = ("core", "hwthread", "socket", "numa", "l3cache", "node", "slot", "none", "package")
_POLICIES = (
    *_LEVELS,
    *("core:2", "core:0", "socket:PE=2", "slot:pe=0", "ppr:2:socket", "ppr:1:node:PE=4", "ppr:"),
    *("ppr:0:core", ":OVERSUBSCRIBE", "core:overload-allowed", "pe-list=0,1", "rankfile:file=x"),
    *("user:0,1+2", "user:3-1", "numa:span", "core:hwtcpus", "user:99999"),
)
_MASKS = ("cores", "threads", "ldoms", "none", "map_cpu:0,1", "mask_cpu:0x3,0xc", "map_cpu:", "v")
_ODD = (
    *("", " ", "0", "-1", "²", "٣", "1e3", "1.5", "9" * 5000, "999999", "=", ",", ":", "-", "--"),
    *("x", "a=b", "a b", "\n", "é", "[/x]", "(", "\\", "0-99999999", "0x", "*", "1,", "\udcff"),
)
_SHARED = {"-n": _COUNTS}
_OPEN_MPI = {
    **dict.fromkeys(("-np", "-N", "--npernode", "--npersocket", "--cpus-per-proc"), _COUNTS),
    **dict.fromkeys(("--map-by", "--bind-to", "--rank-by"), _POLICIES),
    **dict.fromkeys(("--oversubscribe", "--use-hwthread-cpus", "--bind-to-core"), ()),
    **dict.fromkeys(("--hostfile", "--rankfile", "--app", "--tune"), ("missing", "/", "/dev/null")),
    **dict.fromkeys(("--mca mpi_yield_when_idle", "--mca hwloc_base_binding_policy"), _LEVELS),
    **{
        "-H": _HOSTS,
        "--cpu-set": ("0-3", "1", "99"),
        "-x": ("OMP_NUM_THREADS=4", "A"),
        "--mca": (),
    },
}
_HYDRA = {
    **dict.fromkeys(("-bind-to", "-map-by"), _POLICIES),
    **dict.fromkeys(("-ppn", "-genv OMP_NUM_THREADS", "-env I_MPI_PIN_DOMAIN"), _COUNTS),
    **{"-hosts": _HOSTS, "-f": ("missing",), "-genv": ("OMP_PLACES=cores",), "-genvlist": ("A",)},
}
_SRUN = {
    **dict.fromkeys(("-c", "-N", "--ntasks-per-node", "--threads-per-core", "--ntasks"), _COUNTS),
    **{"--cpu-bind": _MASKS, "--hint": ("nomultithread",), "-m": ("block:cyclic", "block:block")},
    **{"-O": (), "--exact": (), "--export": ("ALL", "NONE", "A=1"), "-w": _HOSTS},
}
_VARIABLES = {
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), _COUNTS),
    **dict.fromkeys(("SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_NTASKS"), _COUNTS),
    **dict.fromkeys(("OMP_THREAD_LIMIT", "KOKKOS_NUM_THREADS", "I_MPI_PERHOST"), _COUNTS),
    **dict.fromkeys(("OMP_PLACES", "OMP_PROC_BIND", "KMP_AFFINITY"), ("cores", "{0}", "true")),
    **dict.fromkeys(("HYDRA_BINDING", "OMPI_MCA_rmaps_base_mapping_policy"), _POLICIES),
    "I_MPI_PIN_DOMAIN": ("omp", "auto", "2:compact", "numa", "[3,c]", "[]", "3", "64"),
    "I_MPI_PIN_PROCESSOR_LIST": ("0,1", "0-3", "all"),
    "SLURM_CPU_BIND": _MASKS,
    "SLURM_JOB_ID=1 SLURM_NODELIST=n[1-2] SLURM_TASKS_PER_NODE": ("2(x2)", "4,2", "1(x0)"),
    "SLURM_JOB_ID=1 SLURM_JOB_NUM_NODES=1 SLURM_JOB_CPUS_PER_NODE": ("16", "8(x2)", "2"),
}
_PREFIXES = ("taskset -c 0-1", "taskset 0x3", "taskset -c", "taskset 0", "env A=1", "nice -n 1")


def _value(usual, chance):
    if chance.random() < 0.88:
        return chance.choice(usual)
    return chance.choice(("", chance.choice(usual).rstrip("0123456789"))) + chance.choice(_ODD)


def _context(flags, chance):
    words = ["-n", _value(_COUNTS, chance)] * (chance.random() < 0.8)
    for _ in range(chance.randrange(4)):
        flag = chance.choice(list(flags))
        option = flag.split() + ([_value(flags[flag], chance)] if flags[flag] else [])
        words += chance.choice([option] * 9 + [["=".join(option)], ["".join(option)], option[:1]])
    prefix = chance.choice(_PREFIXES).split() * (chance.random() < 0.15)
    return words + prefix + chance.choice([["./app"]] * 9 + [["python", "-W"], [], [""]])


def any_line(chance):
    """The launcher as `--launcher` names it, variables, and the line."""
    launcher = chance.choice(LAUNCHERS)
    flags = _SHARED | {"o": _OPEN_MPI, "s": _SRUN}.get(launcher[0], _HYDRA)
    words = ["srun" if launcher[0] == "s" else "mpirun", *_context(flags, chance)]
    if chance.random() < 0.15:
        words += [":", *_context(flags, chance)]
    settings = []
    for _ in range(chance.randrange(4)):
        names = chance.choice(list(_VARIABLES))
        *fixed, name = names.split()
        settings += [*fixed, f"{name}={_value(_VARIABLES[names], chance)}"]
    return launcher, dict(each.split("=", 1) for each in settings), words
