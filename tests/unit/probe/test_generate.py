"""The Python that the probe starts stands in strings, which no linter reads."""

import sys
from unittest.mock import patch

import pytest

from mpiwhy.probe.generate import AGENT_BOOTSTRAP, GUARD_BOOTSTRAP
from mpiwhy.supervisor.start.preload import bootstrap_value

DIRECTORY = "/a b:c/%41\\x/é"


@pytest.fixture
def start(monkeypatch):
    def start(code, *arguments):
        value = bootstrap_value("run-id", DIRECTORY, "stacks.cure")
        monkeypatch.setattr(sys, "argv", ["-c", "mpiwhy-name", value, *arguments])
        monkeypatch.setattr(sys, "path", [*sys.path])
        monkeypatch.setattr(sys, "excepthook", sys.excepthook)
        exec(code, {})

    return start


def test_the_agent_gets_the_fields_of_the_runs_variable(start):
    with patch("mpiwhy.live.agent_main.main", autospec=True) as main:
        start(AGENT_BOOTSTRAP)
    main.assert_called_once_with("run-id", DIRECTORY, "stacks.cure")


def test_the_guard_gets_the_arguments_that_the_probe_passes(start):
    arguments = "4711", "0f", "4 0 ", "-1", "MPICH Version: 4.3.0"
    with patch("mpiwhy.predict.guard.main", autospec=True) as main:
        start(GUARD_BOOTSTRAP, *arguments)
    main.assert_called_once_with(*arguments)
