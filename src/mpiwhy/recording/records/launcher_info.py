"""The launchers' versions, and the files that steer them."""

from msgspec import Struct


class Program(Struct):
    """A launcher that was used, or that lies near the MPI library, and its `--version`."""

    path: str
    command: str  # the shortest way to name it
    version_text: str


class TextFile(Struct):
    """A host file or a parameter file, without its comments."""

    role: str
    name: str
    text: str
