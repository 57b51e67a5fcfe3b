"""A job that starts and ends slowly under valgrind does so by its user's choice."""

import shutil

import pytest

from tests.support.jobs import observe, require, stack_named

VALGRIND = "valgrind -q --log-file=/dev/null"


def delays(name, line, scratch):
    require(shutil.which("valgrind"), "valgrind")
    seen = observe(stack_named(name), line, scratch)
    assert (seen.status, seen.job["phases_s"]["init"] > 0) == (0, True)
    return [each for each in seen.result["findings"] if each["rule"] in ("slow-start", "slow-exit")]


@pytest.mark.parametrize(
    "line",
    [
        f"mpiexec.openmpi -n 2 {VALGRIND} ./hello",
        f"mpiexec.openmpi -n 2 sh -c '{VALGRIND} ./hello; true'",
        f"timeout 60 {VALGRIND} ./hello",
    ],
)
@pytest.mark.full
def test_its_own_slowness_is_no_finding(line, tmp_path):
    assert delays("openmpi-4.1", line, tmp_path) == []


@pytest.mark.full
def test_a_sleep_in_init_is_still_named(tmp_path):
    (finding,) = delays("openmpi-5.0", f"mpiexec -n 2 {VALGRIND} ./hello", tmp_path)
    assert {part["place"] for part in finding["evidence"]["parts"]} == {"sleep"}
