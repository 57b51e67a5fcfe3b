"""All the gates of a policy, for each kind of result."""

from collections.abc import Collection

from mpiwhy.gates.baseline import baseline_gates
from mpiwhy.gates.budgets import budget_gate
from mpiwhy.gates.findings import blind_rules, finding_gates
from mpiwhy.gates.policy import Policy
from mpiwhy.gates.reasons import denied
from mpiwhy.gates.soundness import why_unsound
from mpiwhy.model.run import Run
from mpiwhy.recording.records import Gap
from mpiwhy.results.metrics import traits_of
from mpiwhy.results.run import Gate, Result
from mpiwhy.rules.finding import Finding
from mpiwhy.rules.registry import PAGES


def gates_of_run(policy: Policy, result: Result, run: Run) -> list[Gate]:
    blind = blind_rules(result, run, policy.fail_on)
    gates = [
        *finding_gates(policy, result.findings, result.not_observed, blind, result.jobs),
        *(budget_gate(metric, limit, result, run) for metric, limit in policy.budgets.items()),
    ]
    if policy.baseline:
        gates += baseline_gates(policy, policy.baseline, traits_of(run, result))
    flaw = why_unsound(result, run, policy.ignore)
    return denied(gates, f"the run {flaw}") if flaw else gates


def gates_without_a_run(
    policy: Policy, findings: list[Finding], gaps: list[Gap], rules: Collection[str]
) -> list[Gate]:
    """For a launch line or a file, to which only `rules` apply."""
    cause, remedy = "this input cannot show it", "Gate on it with `mpiwhy run`."
    blind = {rule: Gap(rule, cause, remedy) for rule in PAGES if rule not in rules}
    return finding_gates(policy, findings, gaps, blind)
