import json
import os

import pytest

from mpiwhy.cli.main import dispatch
from mpiwhy.rules.context import RuleContext
from tests.support.jobs import split_settings


@pytest.fixture(autouse=True)
def _a_part_that_raises_fails_the_test(request, monkeypatch):
    """The product goes on without that part, and so could a test."""
    if "parts_may_be_lost" not in request.fixturenames:
        monkeypatch.setattr(RuleContext, "attempt", lambda self, what, work, otherwise: work())


@pytest.fixture
def parts_may_be_lost():
    """As in the product."""


@pytest.fixture
def answer(tmp_path, monkeypatch):
    """The JSON of `check` or `plan` for a described node, with no launcher installed."""
    monkeypatch.chdir(tmp_path)

    def run(verb, node, launcher, *arguments, variables=()):
        clean = {"HOME": str(tmp_path), "PATH": str(tmp_path)}
        monkeypatch.setattr(os, "environ", clean | dict(variables))
        dispatch([verb, "--topology", node, "--launcher", launcher, "--json", "r.json", *arguments])
        return json.loads((tmp_path / "r.json").read_text())

    return run


@pytest.fixture
def check(answer):
    def run(node, launcher, threads, line):
        variables, words = split_settings(line)
        options = ["--threads", str(threads), "--", *words]
        return answer("check", node, launcher, *options, variables=variables)

    return run
