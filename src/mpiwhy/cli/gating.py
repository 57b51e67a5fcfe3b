"""Applies the gates to a result, and says how they went: to people, and to GitHub Actions."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, TextIO

from mpiwhy.gates.judging import gates_of_run, gates_without_a_run
from mpiwhy.gates.policy import Policy
from mpiwhy.model.run import Run
from mpiwhy.report import gates_terminal
from mpiwhy.report.annotations import annotations_of
from mpiwhy.report.result import Result

if TYPE_CHECKING:
    from mpiwhy.report.checked import CheckResult
    from mpiwhy.report.reading import Reading


def _is_under_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def _announce(
    policy: Policy | None, result: Result | CheckResult | Reading, stream: TextIO, annotate: bool
) -> None:
    with suppress(OSError):  # the exit status still tells
        if result.gates and stream:
            gates_terminal.show(result.gates, stream)
        if annotate and _is_under_github() and sys.stderr:
            ignore = policy.ignore if policy else ()
            # The runner reads both streams, and stdout is the job's.
            sys.stderr.write(
                annotations_of(result.findings, result.not_observed, result.gates, ignore)
            )
            sys.stderr.flush()


def gate_run(
    policy: Policy | None, result: Result, run: Run, stream: TextIO, annotate: bool
) -> None:
    """Fills in `result.gates`."""
    result.gates = gates_of_run(policy, result, run) if policy else []
    _announce(policy, result, stream, annotate)


def gate_without_a_run(
    policy: Policy, result: CheckResult | Reading, rules: Collection[str], options: Namespace
) -> None:
    """Fills in `result.gates`."""
    result.gates = gates_without_a_run(policy, result.findings, result.not_observed, rules)
    stream = sys.stderr if options.json == "-" else sys.stdout
    _announce(policy, result, stream, getattr(options, "annotations", True))
