"""Takes apart lines in which unlabelled ranks wrote into each other's messages."""

from collections.abc import Sequence

OPENING = 12  # a message is known by this many of its first bytes


def messages_in(line: bytes, frequent: Sequence[bytes]) -> list[bytes]:
    """The frequent messages that begin in `line`, if it is made of them and their fragments."""
    if not any(message in line for message in frequent):
        return []
    found = []
    while line:
        wholes = [m for m in frequent if line.startswith(m)]
        if wholes:
            piece = max(wholes, key=len)
            found.append(piece)
        else:
            starts = [at for m in frequent if (at := line.find(m[:OPENING], 1)) > 0]
            piece = line[: min(starts, default=len(line))]
            if begun := [m for m in frequent if m.startswith(piece)]:
                found.append(begun[0])
            elif piece[:1].isdigit() or not any(message.endswith(piece) for message in frequent):
                return []  # `code 25` and `0` are not the pieces of `code 250`
        line = line[len(piece) :]
    return found
