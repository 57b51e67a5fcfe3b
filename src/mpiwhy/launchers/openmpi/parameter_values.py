"""The values of Open MPI's parameters that it rejects, or takes for something else."""

import re

from mpiwhy.launchers.files.flaws import Flaw, quoted
from mpiwhy.libraries.openmpi import meant_value, mended_switch

# A component or a policy that does not exist ends the job.
_CHOICE = re.compile(
    r"btl|pml|mtl|osc|coll|io|plm|oob|ras|routed|mapby|bindto|\w+_(mapp|bind)ing_policy"
)
_ENUMERATED = re.compile(r"\w+_(verbose|algorithm)")


def misread(name: str, value: str) -> Flaw | None:
    is_choice, meant = bool(_CHOICE.fullmatch(name)), meant_value(value)
    is_plain_number = meant.isdigit() and meant not in ("0", "1") and not _ENUMERATED.match(name)
    if (switch := mended_switch(name, value)) is not None:
        cause, meant = "is no value for a switch", switch or "1"
    elif re.search(r"\s(#|//|/\*)" + ("|#" if is_choice else ""), value):
        if is_plain_number and value.startswith(meant):  # a number ends at the first other sign
            return None
        cause = "has a comment in it, since a value runs to the end of its line"
    elif re.fullmatch(r""""[^"]*"|'[^']*'""", value):
        cause = "has quotes that become part of the value"
    elif is_choice and meant != value:
        cause = "has a space or a sign that becomes part of a name"
    elif re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", value) and re.search("limit|size|max|num", name):
        cause, meant = "is read only up to its first comma", value.replace(",", "")
    else:
        return None
    mend = f"Write the value as {quoted(meant)}, with nothing after it."
    is_fatal = is_choice and not meant.startswith("^")
    return Flaw(f"gives {name} the value {quoted(value)}, which {cause}", mend, is_fatal)
