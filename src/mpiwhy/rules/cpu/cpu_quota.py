"""# cpu-quota

The job used up its quota of CPU time, as in a container, and Linux paused it.

## What

Linux limits a group of processes through a cgroup, whose quota is so much CPU time in each short
period. The `cpu.stat` file of a cgroup (v1 or v2) that holds the ranks showed that they were
throttled, or paused, during the run. A quota that was never reached is not reported.

## Why

`docker run --cpus`, a Kubernetes limit and systemd's `CPUQuota=` limit CPU time, but the job still
sees every CPU. MPI and thread pools size themselves to those CPUs, use up the quota early in each
period, and then all stand still. Ranks that wait by keeping the CPU busy use it up too.

## Example

    docker run --cpus 0.5 image mpiwhy mpiexec -n 2 ./app

## Fix safety

Using fewer threads is safe. Raising the quota is only advice, as it is set outside the command.

## References

- https://docs.kernel.org/scheduler/sched-bwc.html
"""

from dataclasses import replace

from mpiwhy import wording
from mpiwhy.analysis.contention import Cause
from mpiwhy.launchers.launch import Remedy
from mpiwhy.placement.remedy import Load
from mpiwhy.rules.base import Rule, Tag
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.cpu.summary import rebalanced, summarise_cause
from mpiwhy.rules.finding import Findings, Fix
from mpiwhy.rules.predicted_node import ROUNDING, PredictedNode, threads_of


def _named(quota_cpus: float) -> str:
    return f"a quota of {quota_cpus:g} {'CPUs' if quota_cpus > 1 else 'CPU'}"


def _why(visible_cpus: int) -> str:
    cpus = wording.count(visible_cpus, "CPU")
    return f"Launchers and thread pools ignore a quota, and see {cpus}."


def _smaller_pools(load: Load, quota_cpus: float) -> Remedy:
    machine = replace(load.machine, quota_cpus=quota_cpus)
    return rebalanced(replace(load, machine=machine, spins=False, settings={}))


def find(context: RuleContext) -> Findings:
    contention = summarise_cause(context, Cause.QUOTA)
    if not contention or not (quota := contention.typical.quota):
        return
    typical = contention.typical
    wanted = min(len(typical.usages), len(typical.cpus))
    throttled = min(1.0, contention.mean(lambda each: each.quota.share if each.quota else 0.0))
    raise_it = Fix(
        f"Raise the quota to {wording.count(wanted, 'CPU')} "
        f"(docker run --cpus {wanted}, a Kubernetes limit, or systemd's CPUQuota={wanted * 100}%)"
    )
    yield contention.finding(
        summary=f"{_named(quota.quota_cpus)} "
        f"holds back {wording.count(len(typical.usages), 'busy thread')}",
        observed="The job used up its CPU time, and Linux paused it, in "
        f"{wording.percent(throttled)} of the quota's periods. "
        f"Each thread was held back {wording.percent(contention.queue_share)} of the time.",
        why=f"The quota is set in the cgroup {quota.cgroup}. {_why(len(typical.allowed))}",
        fixes=[raise_it, *contention.fixes(lambda load: _smaller_pools(load, quota.quota_cpus))],
        quota_cpus=quota.quota_cpus,
        cgroup=quota.cgroup,
        throttled_share=round(throttled, 3),
    )


def predict(node: PredictedNode) -> Findings:
    quota_cpus, threads = node.machine.quota_cpus, threads_of(node.ranks)
    wanted = min(threads, len(node.used))
    if not quota_cpus or wanted <= quota_cpus + ROUNDING:
        return
    raise_it = Fix(f"Raise the quota to {wording.count(wanted, 'CPU')}")
    yield node.finding(
        node.ranks,
        summary=f"{_named(quota_cpus)} would hold back {wording.count(threads, 'busy thread')}",
        why=_why(len(node.machine.allowed)),
        fixes=[*node.fixes(_smaller_pools(node.load, quota_cpus)), raise_it],
    )


RULE = Rule(
    page=__doc__,
    symptoms="throttled, cgroup, container, docker, kubernetes, cpu limit",
    tags={Tag.LIMIT, Tag.SHORT_OF_CPUS, Tag.NOISY},
    find=find,
    predict=predict,
)
