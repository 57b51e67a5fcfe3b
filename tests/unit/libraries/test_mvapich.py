"""The pinning that MVAPICH does inside MPI_Init."""

import pytest

from mpiwhy.errors import Refused, Unpredictable
from mpiwhy.libraries.mpi import Software, library_of
from mpiwhy.topology.synthetic import parse_description

MVAPICH2 = library_of(Software("mvapich", "2.3.7"))


@pytest.mark.parametrize(
    ("version", "settings", "switch"),
    [
        ("2.3.7", {}, "MV2_ENABLE_AFFINITY"),
        ("2.3.7", {"MV2_ENABLE_AFFINITY": "0"}, None),
        ("2.3.7", {"MV2_SUPPORT_DPM": "1"}, None),
        ("3.0", {"MV2_ENABLE_AFFINITY": "0"}, "MVP_ENABLE_AFFINITY"),
        ("4.1", {}, None),
    ],
)
def test_which_mvapich_pins(version, settings, switch):
    library = library_of(Software("mvapich", version))
    assert library.without_pinning(settings) == ({switch: "0"} if switch else {})


@pytest.fixture
def machine():
    return parse_description("pack:1 numa:1 core:4 pu:2")


@pytest.mark.parametrize(
    ("settings", "masks"),
    [
        ({"OMP_NUM_THREADS": "2"}, [{0}, {2}]),
        ({"OMP_NUM_THREADS": "2", "MV2_CPU_BINDING_POLICY": "hybrid"}, [{0, 2}, {4, 6}]),
        ({"MV2_CPU_MAPPING": "0,1:4-6:7"}, [{0, 1}, {4, 5, 6}]),
        ({"MV2_ENABLE_AFFINITY": "0"}, None),
    ],
)
def test_the_masks_of_mvapich2(settings, masks, machine):
    assert MVAPICH2.masks_after_init(settings, machine, 2) == masks


def test_what_mvapich2_refuses_and_what_is_not_modelled(machine):
    with pytest.raises(Refused):
        MVAPICH2.masks_after_init({}, machine, 9)
    with pytest.raises(Unpredictable, match="MV2_CPU_BINDING_LEVEL"):
        MVAPICH2.masks_after_init({"MV2_CPU_BINDING_LEVEL": "socket"}, machine, 2)
