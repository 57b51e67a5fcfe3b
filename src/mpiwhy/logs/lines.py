"""Cuts a stream of bytes into blocks of whole lines, without colours or control characters."""

import re
from codecs import BOM_UTF8

BLOCK = 1 << 18
LONGEST_LINE = 1 << 16
CONTROLS = bytes([*range(9), 11, 12, *range(14, 32), 127])
_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(?:\a|\x1b\\)|\([0-B])")
_CR_AS_LF = bytes.maketrans(b"\r", b"\n")


def without_controls(text: bytes) -> bytes:
    """A CR ends a line too, so CRLF leaves an empty one."""
    if b"\x1b" in text:
        text = _ESCAPE.sub(b"", text)
    if b"\xc2" in text:  # web pages and mail turn spaces into no-break spaces
        text = text.replace(b"\xc2\xa0", b" ")
    return text.removeprefix(BOM_UTF8).translate(_CR_AS_LF, CONTROLS)


class BlockBuffer:
    def __init__(self) -> None:
        self._waiting = bytearray()

    def add(self, data: bytes) -> bytes:
        """The lines that are ready; none until they fill a block."""
        self._waiting += data
        if len(self._waiting) < BLOCK:
            return b""
        end = max(self._waiting.rfind(b"\n"), self._waiting.rfind(b"\r")) + 1
        block = bytes(self._waiting[:end])
        del self._waiting[:end]
        del self._waiting[LONGEST_LINE:]
        return without_controls(block)

    def rest(self) -> bytes:
        block, self._waiting = bytes(self._waiting), bytearray()
        return without_controls(block)
