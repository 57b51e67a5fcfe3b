"""mpiwhy report: judge a stored recording again."""

import argparse
import gc
import sys

from mpiwhy.recording.directories import read_directories
from mpiwhy.recording.location import find_recording
from mpiwhy.report.json_file import write_json
from mpiwhy.report.result import diagnose
from mpiwhy.report.terminal import show


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="mpiwhy report",
        description="Judges a recording with the rules of this version, and prints the report.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "recordings",
        metavar="RECORDING",
        nargs="*",
        help="its directory, or one from each node (default: the latest under .mpiwhy/)",
    )
    parser.add_argument(
        "--json", metavar="FILE", help="also write the result as JSON; - for stdout"
    )
    options = parser.parse_intermixed_args(arguments)
    directories = [find_recording(named) for named in options.recordings or [None]]
    gc.disable()  # a large recording is millions of objects, and none of them garbage
    result = diagnose(read_directories(directories), directories[0])
    if options.json != "-":
        show(result, sys.stdout)
    if options.json:
        write_json(result, options.json)
    return 0
