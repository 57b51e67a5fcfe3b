"""The options that set gates. The rules are slow to import, so only a rule's name does that."""

from __future__ import annotations

import argparse
import re

from mpiwhy.cli.names import known_name, suggestion
from mpiwhy.errors import UserError
from mpiwhy.supervisor.options import config_candidates

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from mpiwhy.gates.policy import Policy

NAMES = ("fail_on", "ignore", "max", "baseline", "tolerance")
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?"


def _items(text: str) -> list[str]:
    if not (items := re.sub(r"\s*=\s*", "=", text).replace(",", " ").split()):
        raise argparse.ArgumentTypeError("it is empty")  # an unset variable must not open a gate
    return items


def _rule(typed: str, others: list[str]) -> str:
    from mpiwhy.rules.registry import PAGES

    if name := known_name(typed, names := [*others, *PAGES]):
        return name
    hint = f"{suggestion(typed, names)}`mpiwhy explain` lists them all"
    raise argparse.ArgumentTypeError(f"there is no rule named {typed!r}. {hint}")


def rules(text: str) -> list[str]:
    return [_rule(typed, []) for typed in _items(text)]


def rules_or_problem(text: str) -> list[str]:
    from mpiwhy.gates.policy import ANY_PROBLEM

    names = [ANY_PROBLEM]
    return [known_name(typed, names) or _rule(typed, names) for typed in _items(text)]


def budget(typed: str, limit: str) -> tuple[str, float]:
    from mpiwhy.gates.policy import METRICS

    if not (metric := known_name(typed, METRICS)):
        hint = f"{suggestion(typed, METRICS)}There are {', '.join(METRICS)}"
        raise argparse.ArgumentTypeError(f"there is no metric named {typed!r}. {hint}")
    if not re.fullmatch(_NUMBER, limit.strip()) or len(limit) > 30:
        raise argparse.ArgumentTypeError(
            f"the limit of {metric} must be a number with no unit, as in {metric}=2, not {limit!r}"
        )
    return metric, int(value) if (value := float(limit)).is_integer() and value < 1e15 else value


def budgets(text: str) -> list[tuple[str, float]]:
    if re.search(r"[0-9],[0-9]", text):
        raise argparse.ArgumentTypeError(f"{text!r} has a comma in a number; write 1.5 or 1500")
    return [budget(*item.partition("=")[::2]) for item in _items(text)]


def percent(text: str) -> float:
    """The sign is required, since 0.2 could mean either."""
    if not (match := re.fullmatch(rf"({_NUMBER}) ?%", text.strip())) or len(text) > 30:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage, such as 50%")
    return float(match[1])


def add_gate_options(parser: argparse.ArgumentParser, for_a_run: bool = True) -> None:
    """One that is not given is left out of the namespace, so that a config file can supply it."""
    group = parser.add_argument_group("gates", "A gate that fails makes the exit status 1.")

    def add(flag: str, metavar: str, purpose: str, **how: Any) -> None:
        group.add_argument(flag, metavar=metavar, help=purpose, default=argparse.SUPPRESS, **how)

    purpose = "fail on any problem, or on any finding of these rules"
    add("--fail-on", "problem|RULE,...", purpose, type=rules_or_problem, action="extend")
    add(
        "--ignore",
        "RULE,...",
        "keep these out of gates and annotations",
        type=rules,
        action="extend",
    )
    if for_a_run:
        purpose = "a budget for each job, such as fences.init=2 or phases_s.finalize=5"
        add("--max", "METRIC=LIMIT", purpose, type=budgets, action="extend")
        add(
            "--baseline",
            "RECORDING",
            "fail on higher counts than it has, lost yielding or a new problem",
        )
        purpose = "also fail if this much slower than the baseline, as in 50%%; one run is noisy"
        add("--tolerance", "PERCENT", purpose, type=percent)
        source = parser.add_mutually_exclusive_group()
        purpose = "options from this file (default: the nearest mpiwhy.toml or [tool.mpiwhy])"
        source.add_argument("--config", metavar="FILE", default=None, help=purpose)
        source.add_argument(
            "--no-config", action="store_true", default=False, help="read no such file"
        )
    parser.add_argument(
        "--annotations",
        action=argparse.BooleanOptionalAction,
        default=argparse.SUPPRESS,
        help="under GitHub Actions, write annotations and a step summary (default: yes)",
    )


def configured_options(given: Mapping[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """The config file that applies, and its options."""
    named = given["config"]
    candidates = [] if given["no_config"] or named is not None else config_candidates()
    if named is None and not candidates:
        return None, {}
    from mpiwhy.cli.config_file import named_config, nearest_config

    return (nearest_config(candidates) if named is None else named_config(named)) or (None, {})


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
    policy = Policy(fail_on, ignore, dict([*configured.get("max", ()), *given.get("max", ())]))
    if "baseline" in chosen:
        from mpiwhy.gates.baseline import load_baseline

        baseline = load_baseline(chosen["baseline"], ignore)
        return policy._replace(baseline=baseline, tolerance=chosen.get("tolerance"))
    if "tolerance" in given:
        raise UserError("--tolerance has nothing to compare with.", "Add --baseline RECORDING.")
    return policy
