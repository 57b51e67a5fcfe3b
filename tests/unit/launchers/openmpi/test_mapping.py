"""The value of `--map-by`."""

import pytest

from mpiwhy.launchers.openmpi.mapping import MapBy


@pytest.mark.parametrize(
    ("typed", "without_its_cpus"),
    [
        ("ppr:2:socket:PE=4", "ppr:2:socket"),
        ("rankfile:file=a,b:oversubscribe", "slot:oversubscribe"),
        ("numa:pe-list=0,2-3,span", "numa:span"),
        ("pe-list=0,1,oversubscribe", "slot:oversubscribe"),
    ],
)
def test_a_choice_of_cpus_goes_and_the_rest_stays(typed, without_its_cpus):
    mapping = MapBy.parse(typed)
    assert (mapping.chooses_cpus, mapping.written(1, for_prrte=False)) == (True, without_its_cpus)


def test_the_name_of_a_rankfile_keeps_its_capitals_and_commas():
    assert MapBy.parse("RANKFILE:FILE=Ranks,1").rankfile == "Ranks,1"
