"""Values of options, from the command line or a config file."""

import argparse
import re

from mpiwhy.probe import OPTION_SLEEP, OPTION_YIELD

LONGEST_S = 1e9
SLEEP_NS = 1000


def seconds(text: str) -> float:
    try:
        if 0 <= (value := float(text)) < LONGEST_S:
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, such as 90")


def idle(text: str) -> str:
    name, _, nanoseconds = text.strip().lower().partition(":")
    if name == OPTION_YIELD and not nanoseconds:
        return name
    if name == OPTION_SLEEP and re.fullmatch(r"|0*[1-9][0-9]{0,8}", nanoseconds):
        return f"{name}{int(nanoseconds or SLEEP_NS)}"
    raise argparse.ArgumentTypeError(
        f"{text!r} is not yield, sleep, or sleep:NS with 1 to 999999999 nanoseconds"
    )
