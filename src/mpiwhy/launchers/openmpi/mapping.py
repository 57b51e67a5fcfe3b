"""The value of Open MPI's `--map-by`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil

# Any start of a word stands for it, and the first that fits wins.
_LEVELS = "slot node seq core l1cache l2cache l3cache socket package numa board hwthread dist"
_KEPT = ("span", "oversubscribe", "nooversubscribe", "nolocal", "inherit", "noinherit", "hwtcpus")
_LIMITS = re.compile(r"(?i)(^|[:,])(pe-l[a-z]*=[\d,-]+|pe=\d+|rankfile|file=[^:]*)")


@dataclass(frozen=True)
class MapBy:
    target: str = ""  # as typed
    per_object: int | None = None  # ppr
    qualifiers: tuple[str, ...] = ()  # those that choose no CPUs
    chooses_cpus: bool = False  # it had PE, a list of CPUs or a rankfile

    @classmethod
    def parse(cls, policy: str) -> "MapBy":
        target, *rest = re.split("[:,]", _LIMITS.sub("", policy))
        per_object = None
        if target.lower() == "ppr" and len(rest) > 1 and re.fullmatch("[0-9]{1,7}", rest[0]):
            per_object, target, rest = int(rest[0]), rest[1], rest[2:]
        kept = (word for word in rest if word and any(k.startswith(word.lower()) for k in _KEPT))
        return cls(target, per_object, tuple(kept), bool(_LIMITS.search(policy)))

    @property
    def level(self) -> str:
        typed = self.target.lower() or "slot"
        level = next((level for level in _LEVELS.split() if level.startswith(typed)), typed)
        return "package" if level in ("socket", "skt") else level

    def has_room(self, ranks: int, cores: int, cores_in: Mapping[str, Sequence[int]]) -> bool:
        """For so many ranks on a node, each with so many cores inside its object."""
        if self.level in ("slot", "node", "seq"):
            return True
        if sizes := cores_in.get(self.level):
            sharing = min(self.per_object or ceil(ranks / len(sizes)), ranks)
            return sharing * cores <= min(sizes)
        if self.level in ("package", "numa"):  # the node is not known
            return True
        return self.level != "hwthread" and cores == (self.per_object or 1) == 1

    def spelled(self, cores: int, for_prrte: bool) -> str:
        target = self.target or "slot"
        if self.level == "package":
            target = "package" if for_prrte else "socket"
        pattern = [f"ppr:{self.per_object}"] if self.per_object else []
        # PRRTE takes `span` only for parts of a node.
        can_span = not for_prrte or self.level not in ("slot", "node")
        qualifiers = [word for word in self.qualifiers if can_span or word[0] not in "sS"]
        qualifiers += [f"PE={cores}"] if cores > 1 else []
        joined = (":" if for_prrte else ",").join(qualifiers)
        return ":".join(filter(None, [*pattern, target, joined]))
