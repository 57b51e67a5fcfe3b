"""Bisections of a real history on a simulated machine."""

import random
from dataclasses import replace
from itertools import cycle

import pytest

from mpiwhy.experiments.bisect.builder import Untestable
from mpiwhy.experiments.bisect.git import Repository, worktree
from mpiwhy.experiments.bisect.search import Bisection
from mpiwhy.report.terminal.bisect import layout
from mpiwhy.report.terminal.progress_bar import Progress
from mpiwhy.report.terminal.widgets import as_text
from mpiwhy.results.schemas.bisect import Bisected
from tests.support.history import History
from tests.support.simulated_runs import job, problem, simulated

SPINS = simulated(problem("busy-wait"), seconds=4)


class Machine:
    """`behave` gives the run of a commit by its number; None does not build."""

    def __init__(self, ids, behave):
        self.ids, self.behave, self.seconds = ids, behave, 0

    def prepare(self, commit):
        self.number = self.ids.index(commit)
        if self.behave(self.number) is None:
            raise Untestable("does not build")

    def run(self, limit_s):
        run = self.behave(self.number)
        if limit_s and run.times["wall_s"] > limit_s:
            run = replace(
                run, stopped="timeout", ending="stopped", times=run.times | {"wall_s": limit_s}
            )
        self.seconds += run.times["wall_s"]
        return run


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """0 to 15 in a line. 16 and 17 branch off 4, and 18 merges them into 15."""
    history = History(tmp_path_factory.mktemp("bisect") / "project")
    ids = [history.commit({"n": str(n)}, f"Change \x1b[2J{n}") for n in range(16)]
    history.git("checkout", "-b", "side", ids[4])
    ids += [history.commit({"side": str(n)}) for n in range(2)]
    history.git("checkout", "main")
    history.git("merge", "side", "-m", "Merge")
    return history, [*ids, history.git("rev-parse", "HEAD")]


@pytest.fixture
def bisect(project, tmp_path):
    history, ids = project

    def search(behave, good=0, bad=15, asked=None):
        repository, search.machine = Repository.around(history.root), Machine(ids, behave)
        ends = {"good": repository.describe(ids[good]), "bad": repository.describe(ids[bad])}
        search.result = result = Bisected(**ends, command=[], build=None, directory="")
        with worktree(repository, tmp_path / "tree", ids[good]) as tree:
            Bisection(
                tree=tree,
                tester=search.machine,
                progress=Progress(1, None),
                result=result,
                asked=asked,
            ).run()
        search.text = as_text(layout(result, 500))
        assert "\x1b" not in search.text
        return (
            ids.index(result.first_bad)
            if result.first_bad
            else sorted(map(ids.index, result.candidates))
        )

    return search


@pytest.mark.parametrize(
    ("bad", "name"),
    [
        (SPINS, "busy-wait"),
        (simulated(problem("stall", None), ending="hung"), "stall"),
        (simulated(jobs=[job({"fences.init": 4})]), "fences.init"),
        (simulated(jobs=[job({"yielding": "no"})]), "yielding"),
        (simulated(ending="exit 3"), "ending"),
        (simulated(problem("foreign-load"), seconds=3), "wall_s"),
    ],
)
@pytest.mark.parametrize(
    "culprit", [10, *(pytest.param(n, marks=pytest.mark.full) for n in (1, 15))]
)
def test_each_kind_of_signal(bad, name, culprit, bisect):
    assert bisect(lambda n: bad if n >= culprit else simulated()) == culprit
    assert bisect.result.signal.name == name
    assert bisect.result.comparison.after.ending == bad.ending


@pytest.mark.parametrize("seed", range(2))
def test_a_small_slowdown_is_found_in_noise(seed, bisect):
    noise = random.Random(seed)
    assert (
        bisect(lambda n: simulated(seconds=(1.4 if n >= 6 else 1) * noise.lognormvariate(0, 0.08)))
        == 6
    )
    assert max(step.runs for step in bisect.result.steps[2:]) > 1


@pytest.mark.parametrize("seed", range(2))
def test_ends_that_differ_only_by_noise_are_refused(seed, bisect):
    noise = random.Random(seed)
    assert bisect(lambda n: simulated(seconds=noise.lognormvariate(0, 0.3))) == []
    assert "do not differ" in bisect.text


@pytest.mark.parametrize("after_s", [1.5, 12])
def test_a_machine_that_slows_down_convicts_no_commit(after_s, bisect):
    def behave(n):
        return simulated(seconds=3 if bisect.machine.seconds > after_s or n >= 14 else 1)

    assert isinstance(bisect(behave), list)


def test_a_fault_that_stops_showing_convicts_no_commit(bisect):
    assert bisect(lambda n: SPINS if n >= 3 and len(bisect.result.steps) < 2 else simulated()) == []
    assert "did not hold" in bisect.text


def test_a_run_that_is_plainly_bad_is_cut_short(bisect):
    assert (
        bisect(lambda n: simulated(problem("busy-wait"), seconds=1000) if n >= 3 else simulated())
        == 3
    )
    assert bisect.machine.seconds < 100


def test_a_commit_that_is_slow_for_another_reason_is_run_to_its_end(bisect):
    assert bisect(lambda n: SPINS if n >= 12 else simulated(seconds=20 if n >= 3 else 1)) == 12


def test_another_signal_is_followed_on_request(bisect):
    def behave(n):
        return simulated(seconds=3 if n >= 9 else 1, jobs=[job({"threads": 1 + (n >= 4)})])

    assert (bisect(behave), bisect.result.other_signals) == (4, ["wall_s"])
    assert bisect(behave, asked="time") == 9


@pytest.mark.parametrize("broken", [None, simulated(ending="exit 1")])
@pytest.mark.parametrize(
    ("skipped", "answer"), [({3, 6, 7, 8, 11}, 10), ({7, 8, 9}, [7, 8, 9, 10])]
)
def test_commits_that_cannot_be_tested(broken, skipped, answer, bisect):
    assert bisect(lambda n: broken if n in skipped else SPINS if n >= 10 else simulated()) == answer


@pytest.mark.parametrize(("bad", "culprit"), [({17, 18}, 17), ({18}, 18)])
def test_merges(bad, culprit, bisect):
    assert bisect(lambda n: SPINS if n in bad else simulated(), bad=18) == culprit
    assert ("It is a merge" in bisect.text) == (culprit == 18)


def test_a_good_commit_on_another_branch(bisect):
    assert bisect(lambda n: SPINS if 7 <= n <= 15 else simulated(), good=17) == 7
    assert bisect(lambda n: SPINS if 2 <= n <= 15 else simulated(), good=17) == []
    assert "is bad already" in bisect.text
    assert bisect(
        lambda n: None if n == 4 else SPINS if 2 <= n <= 15 else simulated(), good=17
    ) == [4, 5]


@pytest.mark.parametrize(
    ("good", "bad", "reason"),
    [
        (None, SPINS, "GOOD does not build"),
        (simulated(), None, "BAD does not build"),
        (simulated(ending="hung"), SPINS, "GOOD does not run well"),
        (SPINS, simulated(), "BAD is no worse"),
        (simulated(ending="exit 1"), simulated(ending="exit 1"), "Both fail (exit 1)."),
        (simulated(), simulated(gaps=["node2: no record"]), "less was observed of BAD"),
        (simulated(), replace(simulated(), jobs=[]), "less was observed of BAD"),
    ],
)
def test_ends_that_are_of_no_use(good, bad, reason, bisect):
    assert bisect(lambda n: bad if n else good) == []
    assert reason in bisect.text


@pytest.mark.parametrize(
    ("endings", "asked"), [(["exit 0", "exit 3"], None), (["exit 3"], "busy-wait")]
)
def test_a_bad_end_that_fails_is_not_called_as_good_as_the_other(endings, asked, bisect):
    turns = cycle(endings)
    assert bisect(lambda n: simulated(ending=next(turns)) if n else simulated(), asked=asked) == []
    assert "ended differently from GOOD's (exit 3)" in bisect.text
    assert "no worse" not in bisect.text


def test_ctrl_c_tells_how_to_go_on(bisect):
    def behave(n):
        if len(bisect.result.steps) == 3:
            raise KeyboardInterrupt
        return SPINS if n >= 13 else simulated()

    left = bisect(behave)
    assert (13 in left, len(left) < 10, "To go on" in bisect.text) == (True, True, True)
