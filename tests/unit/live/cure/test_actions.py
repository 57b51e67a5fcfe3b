import pytest

from mpiwhy.live.cure.actions import Action, SamplePair, Trial, _could_spin_again
from mpiwhy.recording.records import Change, Row, Sample


def sample(at, rows):
    return Sample(at=at, idle_ms={}, stolen_ms={}, overhead_s=0.0, throttling={}, rows=rows)


def test_a_thread_or_process_that_began_between_two_samples_starts_from_nothing():
    old, new = Row(calls=1), Row(calls=5)
    samples = SamplePair(sample(1, {0: [old], 1: [old]}), sample(2, {0: [new, new], 2: [new]}))
    assert list(samples.threads([0, 2])) == [(old, new), (Row(), new), (Row(), new)]


@pytest.mark.parametrize(
    ("calls_per_s", "settings"),
    [
        pytest.param([100, 90], [True], id="no worse"),
        pytest.param([100, 50, 100], [True, False], id="worse"),
        pytest.param([100, 50, 50], [True, False, True], id="the program slowed by itself"),
    ],
)
def test_an_action_stays_unless_the_ranks_are_worse_for_it(calls_per_s, settings):
    totals = [sum(calls_per_s[:at]) for at in range(len(calls_per_s) + 1)]
    samples = [sample(at, {0: [Row(calls=calls)]}) for at, calls in enumerate(totals)]
    applied, noted = [], []
    action = Action(Change("yield", 0.0, [0]), [], applied.append)
    trial = Trial(action, SamplePair(*samples[:2]), noted.append)
    assert [trial.is_over(each) for each in samples[2:]] == [*[False] * (len(samples) - 3), True]
    assert applied == [not change.is_undo for change in noted] == settings
    assert trial.is_on == settings[-1]


@pytest.mark.parametrize(
    ("own_sleeps", "other", "spins_again"),
    [
        pytest.param(5000, Row(), True, id="alone"),
        pytest.param(5000, Row(run_us=10**6, cpu=2, cpus="2-3"), True, id="bound elsewhere"),
        pytest.param(5000, Row(run_us=10**6, cpu=2, cpus="0-3"), True, id="runs elsewhere"),
        pytest.param(5000, Row(run_us=10**6, cpus="2-3"), True, id="known by its mask"),
        pytest.param(5000, Row(run_us=10**6, cpu=1, cpus="0-3"), False, id="on the same CPUs"),
        pytest.param(5000, Row(run_us=10**6), False, id="not known where"),
        pytest.param(10, Row(sleeps=5000, cpu=2, cpus="2-3"), False, id="only it wakes often"),
    ],
)
def test_another_launch_keeps_workers_asleep_only_on_their_own_cpus(own_sleeps, other, spins_again):
    own = [Row(run_us=800_000, sleeps=own_sleeps, cpu=cpu, cpus="0-1") for cpu in (0, 1)]
    samples = SamplePair(sample(0, {}), sample(1, {0: own, 1: [other]}))
    assert _could_spin_again([0], frozenset({0, 1}), samples) == spins_again
