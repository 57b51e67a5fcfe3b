"""# cpu-quota

The job's cgroup ran out of CPU time and was throttled.

## What

The `cpu.stat` of a cgroup above the ranks counted throttled periods during the run, under cgroup
v1 or v2. A quota that was never reached is not reported.

## Why

`docker run --cpus`, a Kubernetes limit and systemd's `CPUQuota=` limit time, not the CPUs that a
process sees. MPI and thread pools size themselves to the CPUs, spend the quota early in each
period, and then all stand still. Ranks that poll spend it too.

## Example

    docker run --cpus 0.5 image mpiwhy mpiexec -n 2 ./app

## Fix safety

Raising the quota is advice, since it is set outside the command. Smaller thread pools are safe.

## References

- https://docs.kernel.org/scheduler/sched-bwc.html
"""

from dataclasses import replace

from mpiwhy import wording
from mpiwhy.analysis.episode import Cause
from mpiwhy.placement.remedy import balance
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.cpu.summary import trouble_of
from mpiwhy.rules.finding import Finding, Fix
from mpiwhy.rules.fixes import fixes_for

NAME = "cpu-quota"


def find(scene: RuleContext) -> list[Finding]:
    trouble = trouble_of(scene, Cause.QUOTA)
    if not trouble or not (quota := trouble.typical.quota):
        return []
    episode = trouble.typical
    wanted = min(len(episode.usages), len(episode.cpus))
    throttled = min(1.0, trouble.mean(lambda each: each.quota.share if each.quota else 0.0))
    smaller_pools = [
        (job, balance(replace(load, machine=machine, spins=False, settings={}), move=False))
        for job, load in trouble.loads()
        for machine in [replace(load.machine, quota_cpus=quota.quota_cpus)]
    ]
    raise_it = Fix(
        f"Raise the quota to {wording.count(wanted, 'CPU')} "
        f"(docker run --cpus {wanted}, a Kubernetes limit, or systemd's CPUQuota={wanted * 100}%)"
    )
    return [
        trouble.finding(
            NAME,
            f"a quota of {quota.quota_cpus:g} CPU{'s' if quota.quota_cpus > 1 else ''} "
            f"throttles {wording.count(len(episode.usages), 'busy thread')}",
            f"The cgroup was throttled in {wording.percent(throttled)} of its periods; "
            f"each thread was held back {wording.percent(trouble.queue_share)} of the time.",
            f"The quota is set in {quota.cgroup}. Launchers and thread pools count CPUs, "
            f"and see {len(episode.allowed)}.",
            [raise_it, *fixes_for(scene.run, smaller_pools)],
            quota_cpus=quota.quota_cpus,
            cgroup=quota.cgroup,
            throttled_share=round(throttled, 3),
        )
    ]
