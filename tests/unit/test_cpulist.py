import pytest

from mpiwhy.cpulist import parse_cpus


@pytest.mark.parametrize("text", ["3-1", "a", "-1", "0-99999999999", "1-"])
def test_what_is_no_cpu_list(text):
    with pytest.raises(ValueError, match=r"range of CPUs"):
        parse_cpus(text)
