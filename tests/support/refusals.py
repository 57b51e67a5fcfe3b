"""Tells a refusal that mpiwhy worded from an accident that happens to have the same type."""

import traceback

from mpiwhy.errors import UserError


def answer_or_refusal(parse, *arguments, errors=(UserError,)):
    """None for a refusal. The ValueError of an `int` or a `max` is passed on, wrapped or not."""
    try:
        return parse(*arguments)
    except errors as error:
        origin = error.__cause__ if isinstance(error.__cause__, ValueError) else error
        if not traceback.extract_tb(origin.__traceback__)[-1].line.startswith("raise "):
            raise
        return None
