"""Every rule, and the order of their findings."""

from functools import partial

from mpiwhy import wording
from mpiwhy.analysis.episode import Cause
from mpiwhy.recording.records import Gap
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.cpu import (
    busy_wait,
    confined_threads,
    cpu_quota,
    foreign_load,
    helper_thread_drift,
    numa_placement,
    shared_cores,
    smt_sharing,
    thread_oversubscription,
)
from mpiwhy.rules.cpu.summary import trouble_of
from mpiwhy.rules.environment import ignored_setting, log_flood, singleton_ranks
from mpiwhy.rules.failures import failed_rank, stall
from mpiwhy.rules.finding import Finding
from mpiwhy.rules.lifecycle import extra_fences, slow_exit, slow_start
from mpiwhy.rules.network import finalize_connection_storm, slow_transport

_MODULES = (
    busy_wait,
    thread_oversubscription,
    confined_threads,
    shared_cores,
    helper_thread_drift,
    cpu_quota,
    foreign_load,
    singleton_ranks,
    smt_sharing,
    numa_placement,
    ignored_setting,
    slow_transport,
    slow_start,
    extra_fences,
    finalize_connection_storm,
    slow_exit,
    failed_rank,
    stall,
    log_flood,
)
PAGES: dict[str, str] = {module.NAME: module.__doc__ or "" for module in _MODULES}
# These break the job, so they come before whatever only slows it.
_FIRST = (failed_rank.NAME, stall.NAME, singleton_ranks.NAME, finalize_connection_storm.NAME)


def headline(rule: str) -> str:
    return " ".join(PAGES[rule].split("\n\n")[1].split())


def is_about_speed(finding: Finding) -> bool:
    """The fix for a broken job changes what the job does, so no timing can prove it."""
    return finding.rule not in (failed_rank.NAME, stall.NAME, singleton_ranks.NAME)


def _order(finding: Finding) -> tuple[bool, int, float]:
    place = _FIRST.index(finding.rule) if finding.rule in _FIRST else len(_FIRST)
    return finding.severity != "problem", place, -(finding.cost_s or 0)


def unexplained(scene: RuleContext) -> list[Gap]:
    """Costly queueing that no rule accounts for."""
    trouble = trouble_of(scene, Cause.UNEXPLAINED)
    if not trouble or scene.severity(trouble.cost_s) != "problem":
        return []
    cause = (
        f"they waited for a CPU {wording.percent(trouble.queue_share)} of the time, "
        "though their masks had room and no other process took it"
    )
    remedy = "Look for a CPU quota outside this container, or an overloaded virtual machine."
    return [Gap("why the ranks queued", cause, remedy)]


def judge(scene: RuleContext) -> list[Finding]:
    findings: list[Finding] = []
    for module in _MODULES:
        findings += scene.attempt(f"the rule {module.NAME}", partial(module.find, scene), [])
    return sorted(findings, key=_order)
