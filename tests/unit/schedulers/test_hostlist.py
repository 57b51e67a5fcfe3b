import pytest

from mpiwhy.schedulers.hostlist import MOST_HOSTS, hosts_in_list


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("a:4,b", ["a", "b"]),
        ("node[08-10,12],login", ["node08", "node09", "node10", "node12", "login"]),
        ("r[1-2]n[1-2]", ["r1n1", "r1n2", "r2n1", "r2n2"]),
    ],
)
def test_lists_of_hosts(text, hosts):
    assert hosts_in_list(text) == hosts


def test_an_absurd_list_of_hosts_is_cut_short():
    assert len(hosts_in_list("n[1-999999999]x[1-999999999]")) == MOST_HOSTS
