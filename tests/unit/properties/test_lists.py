"""Lists of CPUs, ranks and hosts."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mpiwhy import wording
from mpiwhy.cpulist import MAX_CPU, format_list, parse_cpus, runs, runs_without
from mpiwhy.errors import Unpredictable
from mpiwhy.launchers.hosts import in_allocation
from mpiwhy.schedulers.hostlist import MOST_HOSTS, hosts_in_list
from tests.support.texts import jumbles


@given(st.sets(st.integers(0, 20) | st.integers(0, MAX_CPU)))
def test_cpu_lists_come_back(cpus):
    assert parse_cpus(format_list(cpus) + "\n") == cpus


@given(jumbles("0", "3", "7", "-", ",", "8191"))
@example("1_0")
def test_any_text_is_a_cpu_list_or_is_refused_as_none(text):
    try:
        cpus = parse_cpus(text)
    except ValueError as error:
        cpus = str(error)
    if isinstance(cpus, str):
        assert cpus.endswith("is no range of CPUs between 0 and 8191")
    else:
        assert set("".join(text.split())) <= set("0123456789,-")
        assert parse_cpus(format_list(cpus)) == cpus


@given(st.sets(st.integers(-2, 20)), st.integers(0, 18))
def test_the_ranks_that_are_missing(seen, size):
    assert runs_without(seen, size) == runs(set(range(size)) - seen)


@given(st.sets(st.tuples(st.sampled_from(["n{}", "n{:02}", "r1n{}", "a{}.b", "login"]), st.integers(0, 12)), max_size=5))  # fmt: skip
def test_folded_host_names_unfold(hosts):
    names = {form.format(number) for form, number in hosts}
    assert sorted(hosts_in_list(wording.hosts(names))) == sorted(names)


@given(jumbles("n", "[1-3]", "[01-02,7]", "[", "]", ",", "-", ":4"))
def test_any_text_is_a_list_of_hosts(text):
    assert len(hosts_in_list(text)) <= MOST_HOSTS


@pytest.mark.parametrize(
    "text",
    [
        "n[0-999999999]," * 1000,
        "n" + "[0-999]" * 4,
        "n[" + "0-999999," * 9000 + "]",
        "[" * 100_000,
    ],
    ids=["lists", "products", "ranges", "brackets"],
)
def test_a_short_list_cannot_stand_for_endless_hosts(text):
    assert len(hosts_in_list(text)) <= MOST_HOSTS


def test_an_allocation_is_counted_before_it_is_unfolded():
    env = {"SLURM_JOB_ID": "1", "SLURM_NODELIST": "a", "SLURM_TASKS_PER_NODE": "1(x99999)," * 9000}
    with pytest.raises(Unpredictable):
        in_allocation(env)
