"""What the rules look at: a run, over a window of its time."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from mpiwhy.model.contention import find_episodes
from mpiwhy.model.episode import Episode
from mpiwhy.model.run import Run
from mpiwhy.model.stretches import Window

MATERIAL_SHARE = 0.1
MATERIAL_S = 0.5


@dataclass
class Scene:
    run: Run
    window: Window = field(default_factory=Window)

    @cached_property
    def episodes(self) -> list[Episode]:
        return find_episodes(self.run, self.window)

    @property
    def seconds(self) -> float:
        return min(self.run.wall_s, self.window.end - self.window.start)

    def severity(self, cost_s: float) -> Literal["problem", "note"]:
        return "problem" if cost_s >= max(MATERIAL_S, MATERIAL_SHARE * self.seconds) else "note"

    def worth_saying(self, cost_s: float, lasted_s: float) -> bool:
        """Start-up brings moments of almost any contention."""
        costly = cost_s >= max(0.2, 0.03 * self.seconds)
        return costly or lasted_s >= max(0.25, 0.4 * self.seconds)
