import pytest

from mpiwhy.rules.context import RuleContext


@pytest.fixture(autouse=True)
def _a_part_that_raises_fails_the_test(request, monkeypatch):
    """The product goes on without that part, and so could a test."""
    if "parts_may_be_lost" not in request.fixturenames:
        monkeypatch.setattr(RuleContext, "attempt", lambda self, what, work, otherwise: work())


@pytest.fixture
def parts_may_be_lost():
    """As in the product."""
