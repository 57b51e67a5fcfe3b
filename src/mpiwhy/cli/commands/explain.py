"""mpiwhy explain: a rule's page, or the list of rules."""

import sys

from mpiwhy.cli.main import SUBCOMMANDS
from mpiwhy.cli.mistakes import known_name, suggestion
from mpiwhy.cli.parser import Parser
from mpiwhy.errors import UserError
from mpiwhy.rules.registry import PAGES, headline


def main(arguments: list[str]) -> int:
    parser = Parser(prog="mpiwhy explain", description="Explains a rule, or lists them.")
    parser.add_argument("rule", metavar="RULE", nargs="?", help="such as busy-wait")
    typed = parser.parse_args(arguments).rule
    if typed is None:
        for rule in PAGES:
            print(f"{rule:27}{headline(rule)}")
        return 0
    if not (name := known_name(typed, PAGES)):
        if typed in SUBCOMMANDS:
            raise UserError(f"{typed} is a verb, not a rule.", f"Try `mpiwhy {typed} --help`.")
        step = f"{suggestion(typed, PAGES)}`mpiwhy explain` lists them all."
        raise UserError(f"There is no rule named {typed}.", step)
    if sys.stdout.isatty():
        from rich.console import Console
        from rich.markdown import Markdown

        Console().print(Markdown(PAGES[name]), width=100)
    else:
        print(PAGES[name], end="")
    return 0
