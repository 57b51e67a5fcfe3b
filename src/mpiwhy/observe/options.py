"""What the user asked of a run. A plain class, as this is imported before the job starts."""

from mpiwhy.probe import OPTION_CURE, OPTION_STACKS


class RunOptions:
    json: str | None = None
    out: str | None = None
    hang_after: float = 60.0
    stop_on_hang: bool = False
    timeout: float | None = None
    stacks: bool = True
    outputs: list[str] | None = None
    cure: bool = False
    idle: str | None = None  # as the probe reads it

    def for_the_probe(self) -> str:
        chosen = [self.stacks and OPTION_STACKS, self.cure and OPTION_CURE, self.idle]
        return ".".join(option for option in chosen if option)
