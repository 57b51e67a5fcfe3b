"""Writes a result as JSON."""

import re

import msgspec

# What a terminal or a CI runner would obey, and JSON itself leaves bare.
_OBEYED = re.compile(r"#(?=#(?:vso)?\[)|[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def json_text(content: object, indent: int = 2) -> str:
    text = msgspec.json.format(msgspec.json.encode(content), indent=indent).decode()
    return _OBEYED.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n"


def write_json(result: msgspec.Struct, path: str) -> None:
    """`-` is standard output."""
    from mpiwhy.report.files import write_output

    write_output(json_text(result).encode(), path, "--json")
