"""Delivers a result and how its gates went: to people, to a JSON file and to GitHub Actions."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import TextIO, TypeVar

from msgspec import Struct

from mpiwhy.cli.main import say
from mpiwhy.gates.evaluate import gates_without_a_run
from mpiwhy.gates.policy import Policy
from mpiwhy.model.run import Run
from mpiwhy.recording.records import Gap
from mpiwhy.report.files import write_json
from mpiwhy.report.github import annotations_of, append_summary, verdict_lines
from mpiwhy.report.markdown import markdown_of
from mpiwhy.report.terminal.run import show_gates
from mpiwhy.results.run import Result
from mpiwhy.results.schemas.check import CheckResult
from mpiwhy.results.schemas.read import Reading
from mpiwhy.results.verdict import Verdict

Answer = TypeVar("Answer", bound=Struct)


def deliver(answer: Answer, show: Callable[[Answer, TextIO], None], json_path: str | None) -> None:
    try:
        if json_path != "-":
            show(answer, sys.stdout)
    finally:  # the file is wanted even if nobody reads the report
        if json_path:
            write_json(answer, json_path)


def _verdict_of(result: Result | CheckResult | Reading) -> tuple[Verdict, list[str]]:
    """And what an annotation says of it. A prediction has seen no run, so it has none."""
    if isinstance(result, Result):
        return result.verdict, verdict_lines(result)
    if isinstance(result, Reading):
        lines = [f"The job {result.failure}:", result.failure_line] if result.failure_line else []
        return result.verdict, lines
    return "unknown", []


def announce(
    result: Result | CheckResult | Reading,
    run: Run | None,
    policy: Policy | None,
    stream: TextIO,
    annotate: bool,
) -> None:
    annotate = annotate and os.environ.get("GITHUB_ACTIONS") == "true"
    verdict, lines = _verdict_of(result)
    with suppress(OSError):  # the exit status still tells
        if result.gates and stream:
            show_gates(result.gates, verdict, stream)
        if annotate and sys.stderr:  # the runner reads both streams, and stdout is the job's
            ignore = policy.ignore if policy else ()
            text = annotations_of(
                result.findings, result.not_observed, result.gates, ignore, verdict, lines
            )
            print(text, end="", file=sys.stderr, flush=True)
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    if annotate and summary and run and isinstance(result, Result):
        try:
            append_summary(markdown_of(result, run), summary)
        except OSError as error:
            say(f"could not write the step summary: {error.strerror}")


def deliver_without_a_run(
    result: CheckResult | Reading,
    policy: Policy | None,
    rules: Collection[str],
    options: Namespace,
    unavoidable: Sequence[tuple[Gap, Collection[str]]] = (),
) -> bool:
    """What follows the report of `check` and `read`. Says whether the gates passed."""
    if policy:
        failure = result.failure if isinstance(result, Reading) else None
        findings, gaps = result.findings, result.not_observed
        result.gates = gates_without_a_run(policy, findings, gaps, rules, failure, unavoidable)
        stream = sys.stderr if options.json == "-" else sys.stdout
        announce(result, None, policy, stream, getattr(options, "annotations", True))
    if options.json:
        write_json(result, options.json)
    return all(gate.passed for gate in result.gates)
