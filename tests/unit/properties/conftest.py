import pytest

from tests.support.bounds import bounded


@pytest.fixture(autouse=True)
def _in_bounded_time_and_memory():
    with bounded():
        yield
