"""Starts a generated line, fixes it from what its ranks saw, and starts the fixed line.

`python -m tests.support.fixed_lines STACK FIRST_SEED COUNT FOLDER [HOST HOST]` runs in a lab, and
prints what is wrong with the fixes as JSON.
"""

import json
import random
import re
import shlex
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

from mpiwhy import wording
from mpiwhy.cpulist import format_list
from mpiwhy.launchers.launch import Launch, Remedy
from mpiwhy.launchers.rewrite import spell
from mpiwhy.launchers.settings import steering
from mpiwhy.libraries import thread_pools
from mpiwhy.placement.remedy import Load, balance
from mpiwhy.schedulers import registry as schedulers
from tests.support import pretend_nodes
from tests.support.accepted_lines import ALLOCATIONS, accepted_line, choices
from tests.support.jobs import TWO_CPUS, environment
from tests.support.predicting import SOFTWARE, installed
from tests.support.pretend_nodes import MACHINE
from tests.support.stacks import STACKS

_SETTINGS = [
    Remedy(threads={thread_pools.GOMP: 1}),
    Remedy(variables={"OMP_PLACES": None, "OMP_NUM_THREADS": "2"}),
    Remedy(yield_when_idle=True),
    Remedy(end_job_with_a_rank=True),
]
_RANKFILE = "".join(f"rank {rank}=localhost slot={rank % 8}\n" for rank in range(10))


def _launch(stack, words, place, ranks, env):
    """As the model makes it of a recording."""
    on_host, names = Counter(rank.host for rank in ranks), frozenset({"sh", "report_rank.sh"})
    software = installed(stack)
    return Launch(
        launcher=software,
        library=SOFTWARE["openmpi-4.1"] if stack == "srun" else software,
        words=words,
        place=place,
        executable="",
        programs=names,
        settings=steering(ranks[0].env),
        hosts=len(on_host),
        ranks_per_host=max(on_host.values()),
        leaves_node=ranks[0].host in ("node2", "node3"),
        cpus_per_core=2,
        caller_settings=steering(env),
        rank_program=names,
        cores_in=MACHINE.cores_in,
    )


def _remedy(chance, launch, env):
    """`env` is the allocation's, without the line's variables. It stands for the job's cpuset."""
    machine, cores = MACHINE, len(MACHINE.cores)
    if granted := schedulers.cpus_granted(env):
        cores = granted if env.get("SLURM_THREADS_PER_CORE") == "1" else granted // 2
        machine = replace(MACHINE, allowed=frozenset(range(2 * cores)))
    draw = chance.random()
    if draw < 0.25:
        return chance.choice(_SETTINGS)
    if draw < 0.35 and launch.ranks_per_host <= cores:
        return Remedy(numa_node_each=True)
    load = Load(
        launch=launch,
        ranks=launch.ranks_per_host,
        machine=machine,
        threads={thread_pools.GOMP: chance.choice([1, 2, 2, 3, 4, 6])},
        settings=launch.settings,
        spins=True,
        busiest_rank_cpus=1.0,
        may_bind=chance.random() < 0.75,
    )
    return balance(load, move=True)


def _keeps(kept, fixed):
    """In their order, but for `-v`, which Open MPI 5 takes only in some places."""
    rest = iter(fixed)
    return all(word in rest for word in kept if word != "-v") and ("-v" in fixed) == ("-v" in kept)


def _wrong_masks(stack, remedy, ranks):
    if {rank.env["REAL_CPUS"] for rank in ranks} != {format_list(TWO_CPUS)} and stack != "srun":
        return "a wrapper still pins"
    for host in {rank.host for rank in ranks}:
        masks = [rank.cpus for rank in ranks if rank.host == host]
        sizes = list(map(MACHINE.count_cores, masks))
        if remedy.cores_per_rank:
            is_right = sum(sizes) == MACHINE.count_cores(frozenset().union(*masks))
            # Intel MPI is asked to share out the whole node.
            most = len(MACHINE.cores) if stack == "intel" else remedy.cores_per_rank
            is_right &= remedy.cores_per_rank <= min(sizes) and max(sizes) <= most
        elif remedy.unbind:
            is_right = len(set(masks)) == 1 and (stack == "srun" or masks[0] == MACHINE.cpus)
        else:  # slurmd asks libnuma, which knows no made-up node
            is_right = stack == "srun" or all(mask in MACHINE.numa_domains for mask in masks)
        if not is_right:
            return f"the masks are {' '.join(map(format_list, masks))}"
    return None


def _fault(stack, remedy, launch, before, after):
    old_hosts, new_hosts = (Counter(rank.host for rank in ranks) for ranks in (before, after))
    # Slurm chooses its nodes anew.
    if len(after) != len(before) or (new_hosts != old_hosts and stack != "srun"):
        return f"the ranks were on {dict(old_hosts)}, and are on {dict(new_hosts)}"
    wanted = {pool.sized_by[0]: str(size) for pool, size in remedy.threads.items()}
    wanted |= launch.mpi.yield_switch if remedy.yield_when_idle else {}
    for old, new in zip(before, after, strict=True):
        kept = {name: old.env.get(name) for name in ("ARGUMENTS", "KEPT", "A")}
        for name, value in (kept | wanted | dict(remedy.variables)).items():
            if new.env.get(name) != value:
                return f"a rank has {name}={new.env.get(name)}"
    return _wrong_masks(stack, remedy, after) if remedy.moves_ranks else None


def _try_line(chance, stack, line, env, folder):
    """Returns "refused", "advised", "fixed", or what is wrong."""
    allocated, env, script = env, env | line.variables, folder / "job.sh"
    words, place = line.words[line.place :], None
    script.write_text(shlex.join(line.words))
    command = chance.choice([line.words] * 4 + [["sh", "-c", script.read_text()], ["sh", "job.sh"]])
    if command is line.words:
        place = line.place
    elif line.place:  # nothing tells of a wrapper in front of a launcher in a script
        command, place = line.words, line.place
    before, _ = pretend_nodes.launch(command, env, folder, limit_s=10)
    if not before:
        return "refused"
    launch = _launch(stack, words, place, before, env)
    remedy = _remedy(chance, launch, allocated)
    edited = spell(command, launch.caller_settings, [(launch, remedy)])
    fixed = shlex.split(edited.argv[2]) if command[:2] == ["sh", "-c"] else edited.argv
    fixed = line.words if command == ["sh", "job.sh"] else fixed
    story = f"{wording.shell_line(command if place is not None else [*command[:2], *line.words], line.variables)} => "
    for advice in edited.left_to_user:
        if changed := re.fullmatch("change the launch line to `(.*)`", advice):
            script.write_text(changed[1])
            edited.argv, fixed = ["sh", "job.sh"], shlex.split(changed[1])
        elif advice.startswith("where "):
            return f"{story}no script sets a variable, but it says: {advice}"
        else:
            return "advised"
    new_env = {name: value for name, value in (env | edited.env).items() if value is not None}
    after, said = pretend_nodes.launch(edited.argv, new_env, folder)
    if not _keeps(line.kept, fixed):
        fault = "a word is lost"
    elif not after:
        fault = "refused: " + " ".join(re.sub("-{9,}", "", said).split())[:200]
    else:
        fault = _fault(stack, remedy, launch, before, after)
    return f"{story}{wording.shell_line(fixed, edited.env)}: {fault}" if fault else "fixed"


def _environment(stack, folder, hosts):
    if stack == "srun":
        return environment()
    pretence = pretend_nodes.pretence(folder)
    agents = {
        "OMPI_MCA_orte_launch_agent": f"env {pretend_nodes.as_words(pretence)} orted",
        "PRTE_MCA_prte_launch_agent": f"env {pretend_nodes.as_words(pretence)} "
        f"{STACKS[stack].prefix}/bin/prted",
    }
    return environment(STACKS[stack], pretence | (agents if hosts else {}))


def main(stack, first, count, folder, *hosts):
    folder, outcomes, faults = Path(folder), Counter(), []
    (folder / "ranks").write_text(_RANKFILE)
    launcher = "srun" if stack == "srun" else STACKS[stack].launcher
    for seed in range(int(first), int(first) + int(count)):
        chance = random.Random(f"{stack} {seed}")
        asked = (
            chance.choice(choices(ALLOCATIONS)) if stack == "srun" and chance.random() < 0.5 else ""
        )
        # Outside an allocation, the parts of a line wait for Slurm's slow scheduler.
        may_have_parts = stack != "srun" or asked == "-N2 --exclusive"
        program = pretend_nodes.program(folder)
        line = accepted_line(chance, stack, launcher, program, hosts, may_have_parts)
        with pretend_nodes.allocation(asked, _environment(stack, folder, hosts)) as env:
            outcome = _try_line(chance, stack, line, env, folder)
        if outcome in ("refused", "advised", "fixed"):
            outcomes[outcome] += 1
        else:
            faults.append(f"{seed} {asked}: {outcome}".replace(program, "APP"))
    json.dump({"outcomes": outcomes, "faults": faults}, sys.stdout, indent=0)


if __name__ == "__main__":
    main(*sys.argv[1:])
