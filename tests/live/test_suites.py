"""Real CTest and pytest suites."""

import pytest

from mpiwhy.recording import records
from tests.support import labs
from tests.support.jobs import observe, stack_named
from tests.support.suites import ctest_suite, pytest_suite

OMPI = "mpiexec.openmpi"


def names_by_last_word(seen):
    return {job["argv"][-1]: job["test"] for job in seen.result["jobs"]}


def test_ctest_names_each_launch_however_it_is_wrapped(tmp_path):
    stack, hello = stack_named("mpich-5.0"), "mpiexec -n 2 ./hello"
    tests = {
        "plain": f"{hello} a",
        "no launch": "sleep 0.2",
        'blanks and "quotes"': f"{hello} 'b b'",
        "through env": f"env A=1 {hello} c",
        "through cmake": f"cmake -E env A=1 {hello} d",
        "two in a script": f"sh -c '{hello} e; exec {hello} f'",
        "fails": f"sh -c '{hello} g; echo \"1/1 Test: other\"; exit 1'",
        "talks": f"sh -c 'seq 100000; {hello} h; printf unended'",
    }
    seen = observe(stack, ctest_suite(stack, tmp_path, tests, "-j3"), tmp_path)
    assert (seen.status, seen.result["not_observed"]) == (8, [])
    assert names_by_last_word(seen) == {
        "a": "plain",
        "b b": 'blanks and "quotes"',
        "c": "through env",
        "d": "through cmake",
        "e": "two in a script",
        "f": "two in a script",
        "g": "fails",
        "h": "talks",
    }
    suite = seen.result["suite"]
    assert (suite["launches"], suite["tests"]) == (8, 7)
    assert suite["most_at_once"] <= 3


@pytest.mark.full
def test_a_test_that_hangs_is_named(tmp_path):
    stack = stack_named("mpich-5.0")
    tests = {"quick": "mpiexec -n 2 ./hello a", "stuck": "env A=1 mpiexec -n 2 ./trouble deadlock"}
    options = ["--hang-after=3", "--stop-on-hang"]
    seen = observe(stack, ctest_suite(stack, tmp_path, tests), tmp_path, options=options)
    assert (seen.status, names_by_last_word(seen)) == (124, {"a": "quick", "deadlock": "stuck"})


def test_pytest_names_each_launch_and_none_overlap(tmp_path):
    stack = stack_named("mpich-5.0")
    tests = {"one": "mpiexec -n 2 ./hello a", "t (w) o": "mpiexec -n 1 ./hello b"}
    seen = observe(stack, pytest_suite(stack, tmp_path, tests), tmp_path)
    assert names_by_last_word(seen) == {
        "a": "test_suite.py::test_launch[one]",
        "b": "test_suite.py::test_launch[t (w) o]",
    }
    suite = seen.result["suite"]
    assert (suite["overlapping"], suite["most_at_once"], suite["cure"]) == (0, 1, None)
    assert suite["start_and_end_share"] > 0.8


def test_any_driver_can_name_its_tests_but_the_name_around_mpiwhy_is_none(tmp_path):
    line = "sh -c 'MPIWHY_TEST=mine mpiexec -n 1 ./hello a; mpiexec -n 1 ./hello b'"
    variables = {"PYTEST_CURRENT_TEST": "outer (call)"}
    seen = observe(stack_named("mpich-5.0"), line, tmp_path, variables=variables)
    assert names_by_last_word(seen) == {"a": "mine", "b": None}


def troubled_suite(stack, folder):
    spin = f"{OMPI} -H localhost:4 -n 4 ./chatty 250 20000"
    work = f"{OMPI} -n 1 ./chatty 2500 200000"
    tests = {"spin": spin, "work-1": work, "work-2": work}
    command = ctest_suite(stack, folder, tests, "-j2", "-Q")
    with (folder / "build" / "CTestTestfile.cmake").open("a") as file:
        file.write("set_tests_properties(spin PROPERTIES RUN_SERIAL TRUE)\n")
    return command


@pytest.mark.full
def test_one_set_of_variables_cures_a_suite_with_two_faults(tmp_path):
    stack = stack_named("openmpi-4.1")
    command = troubled_suite(stack, tmp_path)
    seen = observe(stack, command, tmp_path)
    jobs, suite = seen.result["jobs"], seen.result["suite"]
    where = {
        finding["rule"]: sorted(jobs[each["job"]]["test"] for each in finding["where"])
        for finding in seen.result["findings"]
    }
    assert where == {"busy-wait": ["spin"], "shared-cores": ["work-1", "work-2"]}
    assert (suite["overlapping"], suite["left"], suite["cure"]["argv"]) == (2, [], command)
    assert "test `spin`" in seen.stderr
    assert observe(stack, command, tmp_path, variables=suite["cure"]["env"]).problems == []


@pytest.mark.full
def test_the_cure_works_on_a_suite(tmp_path):
    stack = stack_named("openmpi-4.1")
    seen = observe(stack, troubled_suite(stack, tmp_path), tmp_path, options=["--cure"])
    assert (seen.status, seen.problems) == (0, [])
    assert {"yield", "spread"} <= {change.kind for change in seen.records(records.Change)}


@pytest.mark.full
def test_500_launches_are_all_seen_and_named(tmp_path):
    stack = stack_named("mpich-4.3")
    tests = {f"t{number}": f"mpiexec -n 2 ./hello t{number}" for number in range(400)}
    tests |= {f"same{number}": "mpiexec -n 2 ./hello" for number in range(100)}
    seen = observe(stack, ctest_suite(stack, tmp_path, tests, "-j4", "-Q"), tmp_path, limit_s=400)
    jobs = seen.result["jobs"]
    assert (seen.result["not_observed"], {job["ranks_observed"] for job in jobs}) == ([], {2})
    assert sorted(job["test"] or "" for job in jobs) == sorted(tests)
    assert all(job["argv"][-1] in (job["test"], "./hello") for job in jobs)
    assert seen.result["suite"]["most_at_once"] <= 4
    assert len(seen.stderr.splitlines()) < 40


@pytest.mark.full
def test_launches_on_other_nodes_are_named(shared):
    stack = stack_named("mpich-5.0")
    tests = {n: f"mpiexec -hosts node2,node3 -n 2 ./chatty 2000 20000 {n}" for n in "ab"}
    seen = observe(stack, ctest_suite(stack, shared, tests), shared, lab=labs.cluster())
    assert names_by_last_word(seen) == {"a": "a", "b": "b"}
