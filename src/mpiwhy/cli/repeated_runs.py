"""The options that `compare` and `bisect` share."""

import argparse

from mpiwhy.cli.run_options import seconds


def positive_seconds(text: str) -> float:
    if not (value := seconds(text)):
        raise argparse.ArgumentTypeError("0 leaves no time; give seconds, such as 90")
    return value


def add_options(parser: argparse.ArgumentParser, timeout: str) -> None:
    add = parser.add_argument
    add("--timeout", metavar="SECONDS", type=positive_seconds, help=timeout)
    hang = "stop a run that has made no progress for so long (default: 60)"
    add("--hang-after", metavar="SECONDS", type=positive_seconds, help=hang)
    add("--json", metavar="FILE", help="also write the result as JSON; - for stdout")
    add("--out", metavar="DIR", help="for recordings and jobs' output (default: under .mpiwhy/)")
