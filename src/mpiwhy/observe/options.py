"""What the user asked of a run. A plain class, as this is imported before the job starts."""


class RunOptions:
    json: str | None = None
    out: str | None = None
    hang_after: float = 60.0
    stop_on_hang: bool = False
    timeout: float | None = None
    stacks: bool = True
    outputs: list[str] | None = None
