"""Seeded launch lines that mix the flags and variables which `check` models."""

TOPOLOGIES = [
    ["pack:2 numa:1 l3:1 core:4 pu:2"],
    ["pack:2 numa:2 l3:1 core:3 pu:1"],
    ["pack:1 l3:1 core:6 pu:2"],
    ["pack:2 numa:1 l3:2 l2:2 core:1 pu:2(indexes=2*8:1*2)"],
    ["pack:4 numa:1 l3:1 core:2 pu:1"],
    ["pack:1 numa:2 l3:2 core:2 pu:4"],
    ["pack:3 numa:1 l3:1 core:5 pu:1"],
    ["pack:2 numa:1 l3:1 core:4 pu:2", "--restrict", "0xff3c"],
    ["pack:2 numa:1 l3:1 core:4 pu:2", "--restrict", "0x0fff"],
]


def _open_mpi(chance, is_old, ranks, machine):
    pick, cores = chance.choice, len(machine.cores)
    package = "socket" if is_old else pick(["socket", "package"])
    pattern = f"ppr:{pick([1, 2, 3, 4])}:{pick(['numa', package, 'node', 'l3cache', 'core'])}"
    mapping = pick(
        [
            "",
            "",
            "",
            "slot",
            "node",
            "core",
            "numa",
            package,
            "l3cache",
            "l2cache",
            "hwthread",
            pattern,
            f"ppr:{ranks}:node",
        ]
    )
    mapping += pick(["", "", "", "", "", ":PE=1", ":PE=2", ":PE=2", ":PE=3"]) if mapping else ""
    binding = pick(
        [
            "",
            "",
            "",
            "",
            "none",
            "core",
            "core",
            "numa",
            package,
            "hwthread",
            "l3cache",
            "core:overload-allowed",
            "numa:overload-allowed",
        ]
    )
    prefix, stem = ("OMPI_MCA_", "base") if is_old else ("PRTE_MCA_", "default")
    parts = []
    for flag, name, value in (
        ("--map-by", f"rmaps_{stem}_mapping_policy", mapping),
        ("--bind-to", f"hwloc_{stem}_binding_policy", binding),
    ):
        parts += (
            [pick([f"{flag} {value}"] * 6 + [f"--mca {name} {value}", f"{prefix}{name}={value}"])]
            if value
            else []
        )
    if not mapping:
        parts.append(
            pick([""] * 12 + [f"-N {ranks}", "--npersocket 2", "--cpu-set 0-2", "--cpu-set 1,3"])
        )
    parts += [flag for flag in ("--oversubscribe", "--use-hwthread-cpus") if chance.random() < 0.2]
    if is_old or chance.random() < 0.3:  # the dry run of version 4 does not count the cores
        parts.append(
            pick(
                [f"--host localhost:{pick([cores, cores, len(machine.allowed), ranks])}"] * 9
                + ["--host localhost,localhost"]
            )
        )
    return parts


def _hydra(chance):
    levels = [
        "core",
        "core:2",
        "core:3",
        "hwthread",
        "hwthread:2",
        "hwthread:3",
        "numa",
        "numa:2",
        "socket",
        "l3cache",
        "machine",
    ]
    binding, mapping = (
        chance.choice([*levels, "", "none", "user:2+3,4,5+7"]),
        chance.choice([""] * 8 + levels),
    )
    return [
        binding and chance.choice(["-bind-to ", "-bind-to ", "HYDRA_BINDING="]) + binding,
        mapping and f"-map-by {mapping}",
    ]


def random_line(chance, stack, machine):
    cores, cpus = len(machine.cores), len(machine.allowed)
    ranks = chance.choice([1, 2, 3, 4, 5, 6, cores, cores, cores + 1, cpus, cpus + 2])
    if stack.startswith("openmpi"):
        parts = _open_mpi(chance, stack == "openmpi-4.1", ranks, machine)
    elif stack == "intel":
        domain = chance.choice(
            ["", "", "", "auto", "core", "numa", "socket", "node", "1", "2", "4", "6", "8"]
        )
        parts = [domain and f"I_MPI_PIN_DOMAIN={domain}"]
    else:
        parts = _hydra(chance)
    variables_first = sorted(filter(None, [f"-n {ranks}", *parts]), key=lambda part: part[0] == "-")
    return " ".join(variables_first)
