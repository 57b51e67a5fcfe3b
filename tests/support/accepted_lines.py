"""Seeded launch lines in all the spellings that the launchers take. Most of them start.

A fix may change the parts that place ranks or set what it sets. All others are in `Line.kept`.
"""

import shlex
from dataclasses import dataclass, field

from tests.support.jobs import TWO_CPUS

_OPEN_MPI_OTHERS = """
    --tag-output|-timestamp-output|--merge-stderr-to-stdout|--report-bindings|--allow-run-as-root
    --display-map|-display-allocation|--timeout 60|--report-state-on-timeout|--get-stack-traces
    --stdin none|-wdir /|--wd /|--path /bin|--noprefix|--mca btl_tcp_port_min_v4 4000|-v|-xml
    --gmca coll_tuned_priority 5|-x KEPT=1|-x HOME|--leave-session-attached|--max-restarts 0
    --report-child-jobs-separately|--disable-recovery|--max-vm-size 4|--report-pid -|--rank-by slot
    --oversubscribe|--nooversubscribe|--show-progress
"""
_ORTE_OTHERS = """
    -q|-qv|--quiet|-qx KEPT=1|--do-not-resolve|--display-topo|--display-diffable-map|--novm
    --display-devel-allocation|--use-regexp|--fwd-mpirun-port|--index-argv-by-rank|--rank-by core
"""
_PRRTE_OTHERS = """
    --gomca btl self|--omca a_b -1|--prtemca prte_base_help_aggregate 0|--pmixmca gds hash
    --prepend-env KEPT[:] /a|--append-env KEPT[:] /b|--unset-env GONE|--fwd-environment|--tag
    --output=tag|--display bind|--runtime-options error-nonzero-status|--timeout=60|--hetero-nodes
    --no-aggregate-help|--pset mine|--initial-errhandler abort|--stream-buffering 0|--rankby=node
    --oversub|--soft|--display-comm|--tmpdir /tmp|--forward-signals none|--gpu-support false
"""
_HYDRA_OTHERS = """
    -l|-prepend-rank|--prepend-pattern -%r-|-print-all-exitcodes|-wdir /|-wdir=/|-usize 9|-genvall
    -genv KEPT 1|-genv KEPT=1|-genv=KEPT -1|-genv KEPT a=b|-env KEPT 2|-launcher fork|-disable-x
    -outfile /dev/null|-errfile-pattern /dev/null|-enable-auto-cleanup|-hosts localhost|-ppn 4
    -genvnone|-genvlist HOME,PATH|-envnone|-envlist HOME|-profile|-demux poll|-localhost localhost
"""
_MPICH_OTHERS = """
    -PREPEND-RANK|-enable-hostname-propagation|-order-nodes ascending|-topolib hwloc|-pmi-port
    -output-from 0|-debug|-hybrid-hosts|-memory-alloc-kinds system|-report-bindings|-g 0
"""
_INTEL_OTHERS = """
    -rr|-prot|-s 0|-silent-abort|-print-rank-map|-prepend-timestamp|-noconf|-ordered-output|-grr 4
    -pmi-aggregate|-pmi-noaggregate|-pmi-connect nocache|-genvexcl OMP_NUM_THREADS|-envexcl A
    -gwdir /|-path /bin|-tree-width 4|-perhost 4
"""
_SRUN_OTHERS = """
    -l|-lu|-uQ|-vv|--label|--lab|--unbuf|-X|-E|--no-kill|-k|-W 9|-W9|-t 5|-t5|--time=5|-J -c|-Jname
    --job-name taskset|-p all|--partition all|-D /|--chdir=/|--comment=-c|--mpi=none|--mpi none
    --whole|--exact|--overlap|--nice|--nice=1|--propagate|--propagate=CORE|--compress|--resv-ports
    --quit-on-interrupt|--contiguous|--use-min-nodes|--spread-job|--send-libs=no|-I9|--immediate=9
    --open-mode append|-i none|-m block|--distribution=block:block|-m cyclic:cyclic|--exclusive
    --mem-bind=none|--msg-timeout 20|--mincpus=1|--ntasks-per-core=1|--gres=gpu:1|-s|-T 8
"""
_SRUN_PLACING = """
    -c 1|-c1|-c2|--cpus-per-task=1|--cpus-per-t 2|-lc1|-Ol|-O|--overcommit|-G1 --cpus-per-gpu=2
    --cpu-bind=cores|--cpu_bind threads|--cpu-bind=v,threads|--cpu-bind=verbose|--cpu-b=none
    --cpu-bind=map_cpu:0,1|--cpu-bind=sockets|--hint=nomultithread|--hint nomultithread
    --hint=compute_bound|--hint=multithread|--hi=memory_bound|--threads-per-core=1|-B 1:1:1
    --threads-per-core 2|SLURM_HINT=nomultithread|SLURM_CPU_BIND=threads|SRUN_CPUS_PER_TASK=1
    SLURM_THREADS_PER_CORE=1|-K0|-K|SLURM_KILL_BAD_EXIT=0
"""
ALLOCATIONS = """
    -N1 --exclusive|-N2 --exclusive|-n2 -c4|-n1 -c2|-n4|-N2 --ntasks-per-node=2 -c4|-N2
    -n2 -c2 --hint=nomultithread|-N1 --exclusive --threads-per-core=1|-N1 -c4|-n3 -c2
"""
_WRAPPERS = """
    nice -n 1|nice -5|/usr/bin/env KEPT=3|env -u GONE|timeout -k 1 60|timeout --signal KILL 1m
    stdbuf -o L|stdbuf -oL|ionice -c 3|chrt -b 0|setsid -w|numactl --interleave=all|numactl -l
    numactl --interleave all|numactl -i all|numactl --inter all|numactl -m0|numactl --preferred 0
"""
# What must stay of each is after the arrow.
_PINNING = f"""
    taskset -c {TWO_CPUS[0]}|taskset 0x1|taskset -ac 0 |taskset --cpu-list 0-1|/usr/bin/taskset -- 3
    numactl -C {TWO_CPUS[0]}|numactl -C{TWO_CPUS[0]} --|numactl --physcpubind={TWO_CPUS[0]}
    numactl -N 0 -m 0 -> numactl -m 0|numactl --cpubind 0|numactl -l -aC {TWO_CPUS[0]} -> numactl -l
    numactl --interleave all --physcpu {TWO_CPUS[0]} -> numactl --interleave all
    hwloc-bind core:0|hwloc-bind --single package:0.core:1 --
"""
_ARGUMENTS = (
    "-n 3|-c 1|--map-by core|--bind-to core|taskset 1 x|OMP_NUM_THREADS=9|-genv|numactl -C 0"
)


def choices(table):
    return [each.strip() for row in table.strip().splitlines() for each in row.split("|")]


@dataclass
class Line:
    variables: dict = field(default_factory=dict)
    words: list = field(default_factory=list)
    kept: list = field(default_factory=list)
    place: int = 0  # of the launcher

    def keep(self, text):
        self.words += shlex.split(text)
        self.kept += shlex.split(text)

    def add(self, text):
        """Variables go in front."""
        words = shlex.split(text)
        while words and words[0][0] != "-" and "=" in words[0]:
            name, value = words.pop(0).split("=", 1)
            self.variables[name] = value
        self.words += words

    def wrap(self, chance, share):
        while chance.random() < share:
            if chance.random() < 0.4:
                typed, _, kept = chance.choice(choices(_PINNING)).partition(" -> ")
                self.words += typed.split()
                self.kept += kept.split()
            elif chance.random() < 0.2:
                self.add(chance.choice(["env OMP_NUM_THREADS=3", "env -u OMP_NUM_THREADS"]))
            else:
                self.keep(chance.choice(choices(_WRAPPERS)))


def _open_mpi(chance, is_old, hosts):
    pick, package = chance.choice, "socket" if is_old else chance.choice(["socket", "package"])
    levels = ["slot", "node", "core", "numa", package, "l3cache", "hwthread", "NUMA", "hwt", "sl"]
    mapping = pick([*levels, f"ppr:{pick([1, 2, 4])}:{pick(['node', 'numa', package, 'core'])}"])
    mapping += pick(["", "", "", ":PE=1", ":pe=2", ":oversubscribe", ":span", ":hwtcpus"])
    binding = pick(["core", "core", "none", "numa", package, "hwthread", "core:overload-allowed"])
    prefix, stem = ("OMPI_MCA_", "base") if is_old else ("PRTE_MCA_", "default")

    def spellings(flag, name, value):
        other = [f"-{flag} "] if is_old else [f"--{flag.replace('-', '')}{end}" for end in " ="]
        return pick([f"--{flag} "] * 4 + [*other, f"--mca {name} ", f"{prefix}{name}="]) + value

    older = [
        *("--bynode", "-byslot", "--bycore", "-pernode", "-N 2", "--npernode 2", "-npersocket 1"),
        *("--npersocket 2", f"--ppr 1:{package}", "--cpus-per-proc 2", "--cpu-set 0-3"),
        *("--cpu-list 1,2", "--rankfile ranks", "--bind-to-core", "--use-hwthread-cpus"),
    ]
    if is_old:
        older += ["-rf ranks", "--bind-to-socket", "OMPI_MCA_rmaps_base_bynode=1"]
        older += ["--mca rmaps_ppr_n_pernode 2", "OMPI_MCA_hwloc_base_cpu_set=0-3"]
        older += ["OMPI_MCA_rmaps_ppr_pattern=1:socket", "--mca hwloc_base_bind_to_core 1"]
    else:
        older += ["--map-by pe-list=0,1,2,3:ordered", "--map :OVERSUBSCRIBE", "--npers=1"]
        older += ["--map-by rankfile:file=ranks", "PRTE_MCA_hwloc_default_cpu_list=0-3"]
        older += ["--mca rmaps_base_mapping_policy numa", "PRTE_MCA_bindto=numa"]
        older += ["-mca rmaps_default_mapping_policy numa", "--gmca bindto numa"]
    placing = [
        spellings("map-by", f"rmaps_{stem}_mapping_policy", mapping),
        spellings("bind-to", f"hwloc_{stem}_binding_policy", binding),
        pick(older),
        pick(older),
    ]
    setting = [
        *("-x OMP_NUM_THREADS=4", "OMP_NUM_THREADS=4 -x OMP_NUM_THREADS", "-x OMP_PLACES=cores"),
        *("--mca mpi_yield_when_idle 0", "OMPI_MCA_mpi_yield_when_idle=0"),
        *("OMPI_MCA_mca_base_env_list=OMP_NUM_THREADS=4", "--mca mca_base_env_list 'A=1;B=2'"),
    ]
    others = choices(_OPEN_MPI_OTHERS) + choices(_ORTE_OTHERS if is_old else _PRRTE_OTHERS)
    if hosts:
        slots = pick([(8, 8), (2, 2), (1, 3), (1, 1)])
        return placing, setting, others, f"-H {hosts[0]}:{slots[0]},{hosts[1]}:{slots[1]}"
    return placing, setting, [*others, "-H localhost:8", "--host localhost:4"], ""


def _hydra(chance, is_intel):
    level = chance.choice(["core", "hwthread", "numa", "socket", "user:0,0,1+2", "none", "core:2"])
    placing = [
        chance.choice(["-bind-to ", "--bind-to=", "-binding ", "HYDRA_BINDING="]) + level,
        chance.choice(["-map-by ", "HYDRA_MAPPING="]) + chance.choice(["socket", "hwthread"]),
        "-dac",
    ]
    if is_intel:
        placing = [
            chance.choice(["", "-genv ", "-env "]) + "I_MPI_PIN_DOMAIN=" + chance.choice("124"),
            chance.choice(["I_MPI_PIN=0", "I_MPI_PIN_PROCESSOR_LIST=0,1", "-cpu-bind list:0:1"]),
            "-disable-auto-cleanup",
        ]
    setting = ["-genv OMP_NUM_THREADS 4", "-env OMP_NUM_THREADS=4", "--genv=OMP_NUM_THREADS=4"]
    setting += ["-genv=OMP_NUM_THREADS 4", "-genv OMP_PLACES cores"]
    others = choices(_HYDRA_OTHERS) + choices(_INTEL_OTHERS if is_intel else _MPICH_OTHERS)
    return placing, setting, others, ""


def _srun(chance):
    setting = ["--export=ALL,OMP_NUM_THREADS=4", "--export OMP_NUM_THREADS=4,KEPT=1"]
    setting += ["--export=NONE", "--export=all,KEPT=1", "SLURM_EXPORT_ENV=NONE", "--export none"]
    nodes = chance.choice(["", "", "-N1", "-N1", "-N 2", "--nodes=2 --tasks-per-node=2"])
    return chance.sample(choices(_SRUN_PLACING), 4), setting, choices(_SRUN_OTHERS), nodes


def accepted_line(chance, stack, launcher, program, hosts=(), may_have_parts=True):
    if stack.startswith("openmpi"):
        placing, setting, others, nodes = _open_mpi(chance, stack == "openmpi-4.1", hosts)
        counts = ["-n {}", "-np {}", "--n {}", "-c {}", "--np {}"]
    elif stack == "srun":
        placing, setting, others, nodes = _srun(chance)
        counts = ["-n {}", "-n{}", "--ntasks={}", "--ntasks {}"]
    else:
        placing, setting, others, nodes = _hydra(chance, stack == "intel")
        counts = ["-n {}", "-np {}", "--n={}"]
    setting += ["OMP_NUM_THREADS=4", "OMP_PLACES=cores"]
    line = Line()
    line.wrap(chance, 0.15)
    line.place = len(line.words)
    line.keep(launcher)
    has_parts = may_have_parts and chance.random() < 0.15
    for part in range(1 + has_parts):
        parts = [
            (line.keep, each) for each in chance.sample(others, chance.randrange(4 - 2 * part))
        ]
        parts += [(line.add, each) for each in placing if chance.random() < (0.1 if part else 0.33)]
        parts += [(line.add, each) for each in chance.sample(setting, chance.randrange(2))]
        parts.append((line.keep, "" if part else nodes))
        if has_parts or chance.random() < 0.8:
            ranks = chance.choice([1, 2] if has_parts else [1, 1, 2, 2, 2, 3, 4, 4, 8, 10])
            parts.append((line.keep, chance.choice(counts).format(ranks)))
        chance.shuffle(parts)
        line.keep(":" if part else "")
        for take, text in parts:
            take(text)
        line.keep("--" if chance.random() < 0.05 else "")
        line.wrap(chance, 0.3)
        line.keep(program)
        line.keep(chance.choice(choices(_ARGUMENTS)) if chance.random() < 0.3 else "")
    if line.variables and chance.random() < 0.25:
        line.words[:0] = ["env", *map("=".join, line.variables.items())]
        line.place, line.variables = line.place + 1 + len(line.variables), {}
    return line
