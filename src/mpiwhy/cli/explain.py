"""mpiwhy explain: a rule's page, or the list of rules."""

import argparse
import difflib
import sys

from mpiwhy.errors import UserError
from mpiwhy.rules.catalogue import PAGES, headline


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="mpiwhy explain", description="Explains a rule, or lists them."
    )
    parser.add_argument("rule", metavar="RULE", nargs="?", help="such as busy-wait")
    typed = parser.parse_args(arguments).rule
    if typed is None:
        for rule in PAGES:
            print(f"{rule:27}{headline(rule)}")
        return 0
    rule = typed.strip(" :").lower().replace("_", "-").replace(" ", "-")
    if rule not in PAGES:
        near = difflib.get_close_matches(rule, PAGES, n=1, cutoff=0.5)
        hint = f"Did you mean {near[0]}? " if near else ""
        raise UserError(
            f"There is no rule named {typed}.", f"{hint}`mpiwhy explain` lists them all."
        )
    if sys.stdout.isatty():
        from rich.console import Console
        from rich.markdown import Markdown

        Console().print(Markdown(PAGES[rule]), width=100)
    else:
        print(PAGES[rule], end="")
    return 0
