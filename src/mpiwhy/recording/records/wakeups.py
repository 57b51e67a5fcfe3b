"""What it costs one thread to wake another."""

from typing import Annotated

from msgspec import Meta, Struct


class RoundTrip(Struct):
    """Between two threads that do no work, timed on CPUs that a rank's threads had used."""

    together_us: Annotated[float, Meta(ge=0.001, le=1e6)]
    apart_us: Annotated[float, Meta(ge=0.001, le=1e6)]
