"""Names as users type them."""

from collections.abc import Collection


def _plain(name: str) -> str:
    return name.strip(" :").lower().replace("_", "-").replace(" ", "-")


def known_name(typed: str, names: Collection[str]) -> str | None:
    """Letter case and the choice of `-` or `_` do not matter."""
    return next((name for name in names if _plain(name) == _plain(typed)), None)


def suggestion(typed: str, names: Collection[str]) -> str:
    """A question with a space after it, or nothing."""
    import difflib

    by_plain = {_plain(name): name for name in names}
    near = difflib.get_close_matches(_plain(typed), by_plain, n=1, cutoff=0.5)
    return f"Did you mean {by_plain[near[0]]}? " if near else ""
