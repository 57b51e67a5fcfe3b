import pytest

from mpiwhy.recording.records import Log, Message
from mpiwhy.rules.environment.log_flood import floods_in


def severities_among_steps(line):
    log = Log("stderr", 40_000, 0, [Message(line, 20_000)])
    return [finding.severity for finding in floods_in(log, None, lambda _: [])]


@pytest.mark.parametrize(
    "line",
    [
        "max error 0.0", "MAX ERROR 0.000D+00", "L2 error 1e-12 on the fine grid", "max_error 0",
        "error is .5", "error norm 0.0, mass 1.0", "error in energy = 0.0", "error(u) = 0.0",
        "errors: 0 warnings: 0", "8 passed, 0 failed", "no errors", "done without warnings",
        "failed=false",
    ],
)  # fmt: skip
def test_a_result_is_no_alarm(line):
    assert severities_among_steps(line) == []


@pytest.mark.parametrize(
    "line",
    [
        "error 12", "Error: 0 bytes read", "ERROR: 0.5 is out of range", "error at t = 0.5",
        "Error in rank 0", "rank 0 failed", "ERROR 10.0.0.1 is down", "max error nan",
        "max error 0.5 exceeds the tolerance", "warning: max error 0.5", "error: density = 0.0",
    ],
)  # fmt: skip
def test_an_alarm_with_a_number_is_no_result(line):
    assert severities_among_steps(line) == ["problem"]


def test_a_warning_a_minute_is_no_flood():
    log = Log("stderr", 1440, 0, [Message("warning: late", 1440)])
    assert [len([*floods_in(log, seconds, lambda _: [])]) for seconds in (60, 86_400)] == [1, 0]
