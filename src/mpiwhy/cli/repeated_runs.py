"""The options and the output that the verbs with several runs share."""

import argparse
import sys
from collections.abc import Callable
from typing import TextIO, TypeVar

from msgspec import Struct

from mpiwhy.cli.option_values import seconds
from mpiwhy.report.json import write_json

Answer = TypeVar("Answer", bound=Struct)


def positive_seconds(text: str) -> float:
    if not (value := seconds(text)):
        raise argparse.ArgumentTypeError("0 leaves no time; give seconds, such as 90")
    return value


def add_hang_after(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--hang-after",
        metavar="SECONDS",
        type=positive_seconds,
        help="stop a run that has made no progress for so long, if nothing in it can release its "
        "ranks (default: 60)",
    )


def add_options(parser: argparse.ArgumentParser, timeout: str) -> None:
    add = parser.add_argument
    add("--timeout", metavar="SECONDS", type=positive_seconds, help=timeout)
    add_hang_after(parser)
    add("--json", metavar="FILE", help="also write the result as JSON; - for stdout")
    add("--out", metavar="DIR", help="for recordings and jobs' output (default: under .mpiwhy/)")


def deliver(answer: Answer, show: Callable[[Answer, TextIO], None], json_path: str | None) -> None:
    try:
        if json_path != "-":
            show(answer, sys.stdout)
    finally:  # the file is wanted even if nobody reads the report
        if json_path:
            write_json(answer, json_path)
