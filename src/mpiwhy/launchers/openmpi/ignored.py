from collections.abc import Mapping, Sequence

from mpiwhy.launchers import ignored
from mpiwhy.launchers.base import Ignored
from mpiwhy.launchers.ignored import is_meant_for_ranks as is_meant_for_ranks
from mpiwhy.launchers.launch import Launch
from mpiwhy.launchers.openmpi import parameters
from mpiwhy.launchers.openmpi.parameters import misspelt_among as misspelt_among


def ignored_among(launch: Launch, settings: Mapping[str, str]) -> list[Ignored]:
    return ignored.ignored_settings(launch, settings, {})


def entries_in(texts: Sequence[tuple[str, str]]) -> dict[str, parameters.Entry]:
    return parameters.entries_in(dict(texts))
