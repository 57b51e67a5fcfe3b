"""How test drivers name their tests."""

from collections.abc import Mapping

CTEST = ("ctest", "ctest3")
_OURS, _PYTEST = "MPIWHY_TEST", "PYTEST_CURRENT_TEST"
_PYTEST_STAGES = (" (setup)", " (call)", " (teardown)")


def name_of_test(env: Mapping[str, str], inherited: Mapping[str, str]) -> str | None:
    """An inherited name is that of a test which runs mpiwhy itself."""
    for variable in (_OURS, _PYTEST):
        if (name := env.get(variable)) and name != inherited.get(variable):
            return name.rpartition(" (")[0] if name.endswith(_PYTEST_STAGES) else name
    return None
