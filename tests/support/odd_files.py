"""Launchers' files as people save them. `live/test_flawed_files.py` holds them against the real ones."""

from typing import NamedTuple

OLD, NEW = ("openmpi-4.1",), ("openmpi-5.0",)
BOTH = OLD + NEW
HYDRAS = ("mpich-4.0", "mpich-4.3", "mpich-5.0", "intel")
YIELD = "mpi_yield_when_idle"
PLACES = {"parameters": ".openmpi/mca-params.conf"}
# With a sound file, each line starts three ranks, one rank on CPU 1, a rank that yields, and a
# rank with the argument `ab`.
OPTIONS = {
    "hosts": "--hostfile f --bind-to none",
    "machines": "-machinefile f",
    "ranks": "-n 1 --rankfile f",
    "parameters": "-n 1",
    "tune": "-n 1 --tune f",
    "apps": "--app f",
    "config": "-configfile f",
}


class Saved(NamedTuple):
    kind: str
    stacks: tuple
    text: str | bytes
    line: int = 0  # of the flaw; 0 for a sound file
    mend: str = ""


FILES = [
    Saved("hosts", BOTH, "localhost slots=3"),
    Saved("hosts", BOTH, "# Zürich\r\n\n  localhost\tslots = 3 # c\r\n"),
    Saved("hosts", BOTH, "/* a\nb */\nlocalhost max_slots=3 // c\n"),
    Saved("hosts", BOTH, "localhost\nlocalhost\nlocalhost\n"),
    Saved("hosts", BOTH, "localhost slots=3 port=22\n"),
    Saved("hosts", BOTH, "# mine\nlocalhost slots=3\r\n", 2, "Unix line ends"),
    Saved("hosts", BOTH, "# mine\rlocalhost slots=3\r", 1, "Unix line ends"),
    Saved("hosts", BOTH, "\ufefflocalhost slots=3\n", 1, "without a BOM"),
    Saved("hosts", BOTH, "localhost slots=3\n".encode("utf-16"), 1, "as UTF-8"),
    Saved("hosts", BOTH, "localhost\u00a0slots=3\n", 1, "plain ASCII"),
    Saved("hosts", BOTH, "localhost slots=3 # c", 1, "line break"),
    Saved("hosts", BOTH, "localhost:3\n", 1, "`localhost slots=3`"),
    Saved("hosts", BOTH, "localhost 3\n", 1, "HOST slots=N"),
    Saved("hosts", BOTH, "localhost Slots=3\n", 1, "HOST slots=N"),
    Saved("hosts", BOTH, "localhost slots=3.0\n", 1, "slots=N"),
    Saved("hosts", BOTH, "localhost,slots=3\n", 1, "one host on each line"),
    Saved("hosts", BOTH, "localhost slots=2\nlocalhost slots=1\n", 2, "one line"),
    Saved("hosts", BOTH, "localhost slots=3 max_slots=2\n", 1, "Raise"),
    Saved("machines", HYDRAS, "# c\r\n\r\n localhost:3\r\n"),
    Saved("machines", ("mpich-4.0", "intel"), "localhost:3 # c\n"),
    Saved("machines", ("mpich-4.3", "mpich-5.0"), "localhost:3 # c\n", 1, "line of its own"),
    Saved("machines", HYDRAS, "localhost slots=3\n", 1, "`localhost:3`"),
    Saved("machines", HYDRAS, "localhost: 3\n", 1, "HOST:N"),
    Saved("machines", HYDRAS, "\ufefflocalhost:3\n", 1, "without a BOM"),
    Saved("machines", HYDRAS, "localhost:2\rlocalhost:1\r", 1, "Unix line ends"),
    Saved("ranks", BOTH, "// c\nrank 0 = localhost slots = 1 # c\n"),
    Saved("ranks", BOTH, "rank 0=localhost slot=1\r\n", 1, "Unix line ends"),
    Saved("ranks", BOTH, "rank 0=localhost slot=1\n# c", 2, "line break"),
    Saved("ranks", BOTH, "Rank 0=localhost slot=1\n", 1, "rank N=HOST"),
    Saved("ranks", BOTH, "rank 0=localhost slot=0, 1\n", 1, "no space"),
    Saved("ranks", BOTH, "rank 0=localhost slot=1\nrank 0=localhost slot=0\n", 2, "one line"),
    Saved("parameters", BOTH, f"# c\r\n/* {YIELD} = True\n*/\n\t{YIELD}=yes  "),
    Saved("parameters", BOTH, f'--mca {YIELD} "1" # c\n'),
    Saved("parameters", BOTH, f"{YIELD} = 1\nbtl_tcp_port_min_v4 = 2000 # c\n"),
    Saved("parameters", BOTH, f"# mine\n{YIELD} = 1 # yes\n", 2, "`1`"),
    Saved("parameters", BOTH, f'{YIELD} = "1"\n', 1, "`1`"),
    Saved("parameters", BOTH, f"{YIELD} = True\n", 1, "`1`"),
    Saved("parameters", BOTH, f"{YIELD} = 1\nmpi_show_handle_leaks = Off\n", 2, "`0`"),
    Saved("parameters", BOTH, f"{YIELD} = 1\r\n", 1, "Unix line ends"),
    Saved("parameters", BOTH, f"\ufeff{YIELD} = 1\n", 1, "without a BOM"),
    Saved("parameters", BOTH, f"{YIELD}: 1\n", 1, "NAME = VALUE"),
    Saved("parameters", BOTH, f"export OMPI_MCA_{YIELD}=1\n", 1, "NAME = VALUE"),
    Saved("parameters", BOTH, f"{YIELD} = 1\n# c", 2, "line break"),
    Saved("parameters", BOTH, f'{YIELD} = 1\nosc = "sm"\n', 2, "`sm`"),
    Saved("parameters", BOTH, f"{YIELD} = 1\ncoll = basic, libnbc, self\n", 2, "`basic,libnbc,self`"),
    Saved("parameters", BOTH, f"{YIELD} = 1\nbtl_self_eager_limit = 4,096\n", 2, "`4096`"),
    Saved("parameters", OLD, f"{YIELD} = 1\nbtl_tcp_if_include =\n"),
    Saved("parameters", NEW, f"{YIELD} = 1\nbtl_tcp_if_include =\n", 2, "Remove"),
    Saved("tune", BOTH, f'# c\n\n--mca {YIELD} "1" -x A=1 # c\n'),
    Saved("tune", BOTH, f"{YIELD}=1\n"),
    Saved("tune", BOTH, f"--mca {YIELD} 1\r\n", 1, "Unix line ends"),
    Saved("tune", BOTH, f"--mca {YIELD} True\n", 1, "`1`"),
    Saved("tune", BOTH, f"--mca {YIELD} 1\n--bind-to none\n", 2, "NAME"),
    Saved("tune", BOTH, f'--mca {YIELD} 1\n-x A="1 2"\n', 2, "launch line"),
    *(
        saved
        for text, line, mend in [
            (f"{YIELD} = 1\n", 1, "--mca NAME VALUE"),
            (f"-mca {YIELD} 1\n", 1, "--mca NAME VALUE"),
            (f"--mca {YIELD} 1", 1, "line break"),
            (f" --mca {YIELD} 1\n", 1, "one space"),
            (f"--mca\t{YIELD}\t1\n", 1, "one space"),
            (f"--mca {YIELD} '1'\n", 1, "`1`"),
            (f"--mca {YIELD} 0\n--mca {YIELD} 1\n", 2, "Keep one"),
        ]
        for saved in (Saved("tune", OLD, text), Saved("tune", NEW, text, line, mend))
    ),
    Saved("apps", BOTH, "  -n  1 ./say ab\n"),
    Saved("apps", BOTH, "-n 1 ./say ab\r\n", 1, "Unix line ends"),
    Saved("apps", BOTH, "-n\t1\t./say\tab\n", 1, "spaces"),
    Saved("apps", BOTH, '-n 1 ./say "ab"\n', 1, "script"),
    Saved("apps", BOTH, "-n 1 \\\n ./say ab\n", 1, "one line"),
    *(
        saved
        for text, line, mend in [
            ("# c\n-n 1 ./say ab\n", 1, "Remove"),
            ("-n 1 ./say ab # c\n", 1, "Remove"),
            ("-n 1 ./say ab\n\n", 2, "Remove"),
            ("-n 1 ./say ab", 1, "line break"),
        ]
        for saved in (Saved("apps", OLD, text), Saved("apps", NEW, text, line, mend))
    ),
    Saved("config", HYDRAS[:3], "# c\r\n\r\n-n\t1 ./say ab\r\n"),
    Saved("config", HYDRAS[:3], "\ufeff-n 1 ./say ab\n", 1, "without a BOM"),
    Saved("config", HYDRAS[1:3], "-n 1 ./say ab # c\n", 1, "line of its own"),
]  # fmt: skip


def write(saved, home):
    path = home / PLACES.get(saved.kind, "f")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(saved.text if isinstance(saved.text, bytes) else saved.text.encode())
    return path


def options_of(saved, program):
    return [*OPTIONS[saved.kind].split(), *([] if saved.kind in ("apps", "config") else [program])]
