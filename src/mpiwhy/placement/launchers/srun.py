"""Slurm's srun. The site's configuration chooses the CPUs unless the line leaves it no choice."""

from mpiwhy.numberlist import parse_cpus
from mpiwhy.placement.launchers.site import Binding, Site, masks_in_hex, union
from mpiwhy.placement.machine import Cpus
from mpiwhy.runtimes import hosts
from mpiwhy.runtimes.slurm import Srun, in_allocation
from mpiwhy.runtimes.unpredictable import (
    Refused,
    Unpredictable,
    last_count,
    not_modelled,
    positive,
    require_known_options,
)

_OPTIONS = """
    n ntasks N nodes c cpus-per-task ntasks-per-node cpu-bind cpu_bind m distribution O overcommit
    mincpus hint exclusive exact mpi p partition t time J job-name A account q qos o output e error
    l label u unbuffered K kill-on-bad-exit v verbose Q quiet D chdir mem mem-per-cpu reservation
    C constraint w nodelist x exclude export
"""
_BY_SITE = Unpredictable(
    "Slurm's configuration decides which CPUs a task gets, so only their number was judged",
    "`srun --cpu-bind=verbose` prints the masks.",
)


def _text(launcher: Srun, site: Site, variable: str, *flags: str) -> str:
    options = launcher.line.find(*flags)
    return "".join(options[-1].values) if options else site.env.get(variable, "")


def _cpus_per_task(launcher: Srun, site: Site) -> int | None:
    text = _text(launcher, site, "SRUN_CPUS_PER_TASK", "c", "cpus-per-task")
    if not text and not launcher.forgets_cpus_per_task():
        text = site.env.get("SLURM_CPUS_PER_TASK", "")
    return positive(text, "--cpus-per-task") if text else None


def _share(launcher: Srun, site: Site, cpus_each: int) -> hosts.Share:
    line, cpus = launcher.line, len(site.machine.allowed)
    tasks, per_node = last_count(line, "n", "ntasks"), last_count(line, "ntasks-per-node")
    if not (nodes_text := _text(launcher, site, "", "N", "nodes") or "0").isdigit():
        raise not_modelled(f"the range of nodes {nodes_text}")
    allocated = hosts.in_allocation(site.env)
    nodes = last_count(line, "N", "nodes") or len(allocated)
    turns = [(host.name, host.slots or 1) for host in allocated]
    granted = sum(count for _, count in turns)
    if not (nodes == len(allocated) > 0 and not per_node and tasks in (None, granted)):
        tasks = tasks or (nodes or 1) * (per_node or 1)
        if not per_node and nodes > 1 and tasks != nodes and tasks * cpus_each != nodes * cpus:
            raise Unpredictable(
                "Slurm decides how many tasks a node gets", "Add --ntasks-per-node."
            )
        most = -(-tasks // nodes) if nodes else min(tasks, max(1, cpus // cpus_each))
        per_node = per_node or most
        turns = [(f"node {at + 1}", per_node) for at in range(nodes or -(-tasks // per_node))]
    return hosts.deal(turns, tasks or granted, dict(turns))


def _listed(binding: str, site: Site, tasks: int) -> list[Cpus]:
    kind, _, entries = binding.partition(":")
    if "*" in entries or (kind == "map_cpu" and "x" in entries):
        raise not_modelled(f"`--cpu-bind={binding}`")
    if kind == "mask_cpu":
        masks = masks_in_hex(entries, site.machine.allowed)
    else:
        masks = [parse_cpus(entry) for entry in entries.split(",")]
    if not all(mask and mask <= site.machine.allowed for mask in masks):
        raise Unpredictable("`--cpu-bind` names CPUs that the job may not use", "Name others.")
    return [masks[task % len(masks)] for task in range(tasks)]


def predict(launcher: Srun, site: Site) -> Binding:
    line, machine = launcher.line, site.machine
    require_known_options(line, _OPTIONS.split())
    hint = _text(launcher, site, "SLURM_HINT", "hint")
    if len(line.contexts) > 1 or hint not in ("", "nomultithread"):
        raise not_modelled(f"the hint {hint}" if hint else "a heterogeneous step")
    if _text(launcher, site, "SLURM_EXPORT_ENV", "export").upper() not in ("", "ALL"):
        raise not_modelled("a limit on the variables that srun exports")
    asked = _cpus_per_task(launcher, site)
    each = asked or 1
    share = _share(launcher, site, each)
    tasks = len(share.ranks)
    binding = _text(launcher, site, "SLURM_CPU_BIND", "cpu-bind", "cpu_bind").lower()
    binding = ",".join(w for w in binding.split(",") if w not in ("v", "verbose", "q", "quiet"))
    units = machine.usable_cores if hint else machine.usable_cpus
    if tasks * each > len(units) and not line.find("O", "overcommit"):
        raise Refused(
            f"{tasks * each} CPUs are asked of a node with {len(units)}", "Ask for fewer."
        )
    is_full = tasks * each == len(units)
    has_node = is_full or (not asked and last_count(line, "mincpus") == len(machine.cpus))
    has_node |= bool(line.find("exclusive")) and not asked and not in_allocation(site.env)
    if binding.startswith(("mask_cpu:", "map_cpu:")):
        if not has_node:
            raise Unpredictable(
                "srun heeds a list of CPUs only if the step holds the whole node",
                f"Add --mincpus={len(machine.cpus)}, and leave out --cpus-per-task.",
            )
        return Binding(share, _listed(binding, site, tasks))
    if binding == "none" and has_node:
        return Binding(share, [machine.allowed] * tasks)
    if binding not in ("", "cores", "threads") or tasks * each > len(units):
        raise not_modelled(f"`--cpu-bind={binding}`" if binding else "`--overcommit`")
    if has_node and not is_full:
        raise Unpredictable("Slurm's configuration decides how tasks share a whole node")
    masks = [union(units[at : at + each]) for at in range(0, tasks * each, each)]
    whole_cores = sum(map(machine.count_cores, masks)) == len(machine.cores)
    in_blocks = _text(launcher, site, "SLURM_DISTRIBUTION", "m", "distribution") == "block:block"
    if is_full and whole_cores and in_blocks and binding == "cores":
        return Binding(share, masks)
    masks = [frozenset(map(min, units[at : at + each])) for at in range(0, tasks * each, each)]
    return Binding(share, masks, only_sizes=_BY_SITE)
