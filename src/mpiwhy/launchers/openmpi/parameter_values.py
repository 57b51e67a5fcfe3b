"""The values of Open MPI's parameters that it rejects, or takes for something else."""

import re

from mpiwhy.launchers.files.flaws import Flaw, quoted

_TRUE, _FALSE = ("true", "t", "enabled", "yes", "y"), ("false", "f", "disabled", "no", "n")
# Switches that people set. A value such as `True` gives any other away.
_SWITCH = re.compile(
    r"mpi_(yield_when_idle|warn_on_fork|param_check|abort_print_stack|preconnect_(mpi|all))"
    r"|async_mpi_(init|finalize)|pmix_base_(async_modex|collect_data)"
    r"|rmaps_base_(no_)?oversubscribe|hwloc_base_(use_hwthreads_as_cpus|report_bindings)"
    r"|coll_tuned_use_dynamic_rules|plm_(rsh|ssh)_no_tree_spawn|btl_openib_allow_ib"
)
# A component or a policy that does not exist ends the job.
_CHOICE = re.compile(
    r"btl|pml|mtl|osc|coll|io|plm|oob|ras|routed|mapby|bindto|\w+_(mapp|bind)ing_policy"
)
_ENUMERATED = re.compile(r"\w+_(verbose|algorithm)")
_NUMBER = re.compile(r"[+-]?[0-9]{1,18}")


def truth_of(value: str) -> bool | None:
    """As Open MPI reads a switch. It is strict about capitals, and keeps its default for None."""
    if _NUMBER.fullmatch(value):
        return int(value) != 0
    return value in _TRUE if value in _TRUE + _FALSE else None


def _meant(value: str) -> str:
    """Without what people add to a value."""
    value = re.split(r"#|\s//|\s/\*", value)[0].strip(" \t;").strip("\"'")
    return re.sub(r",\s+", ",", value)


def mended_switch(name: str, value: str) -> str | None:
    """If Open MPI rejects this value: what was meant, or empty text if that is not clear."""
    if not value or truth_of(value) is not None:
        return None
    meant = _meant(value).lower()
    is_on = {"on": True, "off": False}.get(meant, truth_of(meant))
    is_a_word = len(meant) > 1 and meant.isalpha()
    if _SWITCH.fullmatch(name) or (is_on is not None and is_a_word):
        return "" if is_on is None else str(int(is_on))
    return None


def misread(name: str, value: str) -> Flaw | None:
    is_choice, meant = bool(_CHOICE.fullmatch(name)), _meant(value)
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
