"""Every rule, and what can be asked of them all."""

from functools import partial
from importlib import import_module

from mpiwhy.logs.timehist import Trace
from mpiwhy.recording.records import Log
from mpiwhy.rules.base import Rule, Tag
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.cpu.summary import unexplained as unexplained
from mpiwhy.rules.finding import Finding, Fix
from mpiwhy.rules.predicted_node import PredictedNode

# In the order of `mpiwhy explain`, which is also that of findings that are equally grave.
_MODULES = (
    "cpu.busy_wait",
    "cpu.thread_oversubscription",
    "cpu.confined_threads",
    "cpu.shared_cores",
    "cpu.helper_thread_drift",
    "cpu.cpu_quota",
    "cpu.foreign_load",
    "environment.singleton_ranks",
    "cpu.smt_sharing",
    "cpu.numa_placement",
    "environment.ignored_setting",
    "network.slow_transport",
    "lifecycle.slow_start",
    "lifecycle.extra_fences",
    "network.finalize_connection_storm",
    "lifecycle.slow_exit",
    "failures.failed_rank",
    "failures.stall",
    "environment.log_flood",
)
RULES: dict[str, Rule] = {
    rule.name: rule for rule in (import_module(f"mpiwhy.rules.{name}").RULE for name in _MODULES)
}
PAGES = {name: rule.page for name, rule in RULES.items()}
_BREAKS_THE_JOB = (Tag.FAILED, Tag.STUCK, Tag.SPLIT)


def headline(rule: str) -> str:
    return RULES[rule].headline


def has_tag(name: str, tag: Tag) -> bool:
    """A stored result can name a rule that this version lacks, which has no tags."""
    return name in RULES and tag in RULES[name].tags


def names_with(tag: Tag) -> list[str]:
    return [name for name, rule in RULES.items() if tag in rule.tags]


def is_about_speed(finding: Finding) -> bool:
    """The fix for a broken job changes what the job does, so no timing can prove it."""
    return not any(has_tag(finding.rule, tag) for tag in _BREAKS_THE_JOB)


def _gravest_first(findings: list[Finding], *leading: Tag) -> list[Finding]:
    """Problems before notes; then what breaks the job, the `leading` tags, and the costliest."""
    tags = (*_BREAKS_THE_JOB, *leading)

    def order(finding: Finding) -> tuple[bool, list[bool], float]:
        lacks = [not has_tag(finding.rule, tag) for tag in tags]
        return finding.severity != "problem", lacks, -(finding.cost_s or 0)

    return sorted(findings, key=order)


def judge(context: RuleContext) -> list[Finding]:
    findings: list[Finding] = []
    for name, rule in RULES.items():
        findings += context.attempt(f"the rule {name}", partial(rule.find, context), [])
    return _gravest_first(findings, Tag.SCALES_BADLY)


def predict(node: PredictedNode) -> list[Finding]:
    findings = [each for rule in RULES.values() if rule.predict for each in rule.predict(node)]
    return _gravest_first(findings, Tag.LIMIT)


def judge_log(log: Log) -> list[Finding]:
    finders = filter(None, (rule.find_in_log for rule in RULES.values()))
    return _gravest_first([finding for find in finders for finding in find(log)])


def judge_trace(trace: Trace) -> list[Finding]:
    finders = filter(None, (rule.find_in_trace for rule in RULES.values()))
    return _gravest_first([finding for find in finders for finding in find(trace)])


def alternatives(context: RuleContext, finding: Finding) -> list[Fix]:
    """A finding with no fix is true, but there is nothing to cure."""
    propose = RULES[finding.rule].alternatives
    return propose(context) if propose and finding.fixes else []
