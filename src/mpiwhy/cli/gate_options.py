"""The options that set gates. A run that has none starts without importing gates or config."""

from __future__ import annotations

import argparse
from functools import partial

from mpiwhy.cli.limits import MAX, MIN, limits
from mpiwhy.cli.options import percent, rules, rules_or_problem
from mpiwhy.errors import UserError
from mpiwhy.supervisor.start.options import config_candidates

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from mpiwhy.gates.policy import Policy

NAMES = ("fail_on", "ignore", MAX, MIN, "baseline", "tolerance")


def add_gate_options(parser: argparse.ArgumentParser, for_a_run: bool = True) -> None:
    """One that is not given is left out of the namespace, so that a config file can supply it."""
    purpose = "A gate is a condition, for CI. If one is not met, mpiwhy exits with 1."
    group = parser.add_argument_group("gates", purpose)

    def add(flag: str, metavar: str, purpose: str, **how: Any) -> None:
        group.add_argument(flag, metavar=metavar, help=purpose, default=argparse.SUPPRESS, **how)

    purpose = "fail on any problem, or if one of these rules (see `mpiwhy explain`) finds anything"
    add("--fail-on", "problem|RULE,...", purpose, type=rules_or_problem, action="extend")
    purpose = "let no finding of these rules fail a gate; the report still shows them"
    add("--ignore", "RULE,...", purpose, type=rules, action="extend")
    if for_a_run:
        purpose = "fail if a figure of any job exceeds the limit, as in phases_s.finalize=5"
        add("--max", "METRIC=LIMIT", purpose, type=partial(limits, MAX), action="extend")
        purpose = "fail if an efficiency of any job is lower, as in efficiency.parallel=0.8"
        add("--min", "METRIC=LIMIT", purpose, type=partial(limits, MIN), action="extend")
        purpose = "fail if the run is worse than this recorded one, as by a new problem"
        add("--baseline", "RECORDING", purpose)
        purpose = "also fail if the run is this much slower than the baseline, as in 50%%"
        add("--tolerance", "PERCENT", purpose, type=percent)
        source = parser.add_mutually_exclusive_group()
        purpose = "read options from this file (default: the nearest mpiwhy.toml or pyproject.toml)"
        source.add_argument("--config", metavar="FILE", help=purpose)
        source.add_argument("--no-config", action="store_true", help="read no config file")
    purpose = "under GitHub Actions, show the findings on the workflow's page (default: yes)"
    switch = argparse.BooleanOptionalAction
    parser.add_argument("--annotations", action=switch, default=argparse.SUPPRESS, help=purpose)


def configured_options(given: Mapping[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """The config file that applies, and its options."""
    named = given.get("config")
    candidates = [] if given.get("no_config") or named is not None else config_candidates()
    if named is None and not candidates:
        return None, {}
    from mpiwhy.cli.config import named_config, nearest_config

    return nearest_config(candidates) if named is None else named_config(named)


def policy_of(given: Mapping[str, Any], configured: Mapping[str, Any]) -> Policy | None:
    """The command line wins over the config file: a list as a whole, budgets one by one."""
    chosen = {**configured, **given}
    if not any(name in chosen for name in NAMES):
        return None
    from mpiwhy.gates.policy import Policy

    fail_on, ignore = (list(dict.fromkeys(chosen.get(name, ()))) for name in ("fail_on", "ignore"))
    for rule in [rule for rule in fail_on if rule in ignore]:
        if ("fail_on" in given) == ("ignore" in given):
            raise UserError(f"{rule} is in both fail-on and ignore.", "Take it out of one.")
        (ignore if "fail_on" in given else fail_on).remove(rule)
    lists = [source.get(side, ()) for side in (MAX, MIN) for source in (configured, given)]
    policy = Policy(fail_on, ignore, dict(pair for pairs in lists for pair in pairs))
    if "baseline" in chosen:
        from mpiwhy.gates.evaluate import load_baseline

        baseline = load_baseline(chosen["baseline"], ignore)
        return policy._replace(baseline=baseline, tolerance=chosen.get("tolerance"))
    if "tolerance" in given:
        raise UserError("--tolerance has nothing to compare with.", "Add --baseline RECORDING.")
    return policy
