"""What a user may have meant by a command that does not exist."""

import difflib

from mpiwhy.cli.main import VERBS


def hint_for(command: list[str]) -> str | None:
    word = command[0]
    if word in VERBS:
        return f"If you mean the verb, it comes before the options: mpiwhy {word} ..."
    if "--" in command[1:3] and "/" not in word:
        return "If it is another value of an option, join the values by commas."
    verbs = [verb for verb in VERBS if verb != "run"]  # a missing srun is no slip
    if close := difflib.get_close_matches(word, verbs, 1, cutoff=0.8):
        return f"Did you mean `mpiwhy {close[0]}`?"
    return None
