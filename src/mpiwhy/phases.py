"""The phases of a rank's life, and the timestamps between them. Their values are stored."""

from enum import StrEnum


class Phase(StrEnum):
    """In the order in which the probe numbers them."""

    LAUNCH = "launch"
    INIT = "init"
    RUN = "run"
    FINALIZE = "finalize"
    EXIT = "exit"


class Timestamp(StrEnum):
    """In the order in which a rank reaches them, and the probe stores them."""

    LOADED = "loaded"
    INIT_ENTERED = "init_entered"
    INIT_LEFT = "init_left"
    FINALIZE_ENTERED = "finalize_entered"
    FINALIZE_LEFT = "finalize_left"
    EXITED = "exited"


# Fences and connections are counted for three phases, by the phase in which the probe saw them.
COUNTED_IN: dict[str, Phase] = {
    Phase.LAUNCH: Phase.INIT,
    Phase.INIT: Phase.INIT,
    Phase.RUN: Phase.RUN,
    Phase.FINALIZE: Phase.FINALIZE,
    Phase.EXIT: Phase.FINALIZE,
}
COUNTED_PHASES = (Phase.INIT, Phase.RUN, Phase.FINALIZE)
