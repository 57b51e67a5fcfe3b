"""Does it scale? On simulated jobs whose parts follow a formula."""

import random
from xml.etree import ElementTree

import pytest
from msgspec.structs import astuple

from mpiwhy.analysis.time.account import TimeSplit
from mpiwhy.experiments.scale.speedup import scaling_of
from mpiwhy.report.plot import write_plot
from mpiwhy.results.time import RankResult
from tests.unit.experiments.scale.test_sweep import summary, trial

SIZES = [2, 4, 8, 16, 32]


def timed(n, init_s=0.3, memory=1 << 26, **fields):
    parts = {name: fields.pop(name) for name in TimeSplit.__struct_fields__ if name in fields}
    split = TimeSplit(**parts)
    phases_s = {"launch": 0.05, "init": init_s, "run": sum(astuple(split)), "finalize": 0.05}
    by_rank = [RankResult(rank, split, memory, 0, 0) for rank in range(n)]
    made = trial(n, phases_s=phases_s, time_s=split, by_rank=by_rank, **fields)
    made.outcome.result.verdict = "healthy"
    return made


def perfect(n, **fields):
    return timed(n, compute=64 / n, **fields)


def serial_part(n, **fields):
    return timed(n, compute=65.5 / n, waiting=1.5 - 1.5 / n, **fields)


def scaling(trials, kind=None):
    return scaling_of([each.outcome.result for each in trials], kind)


@pytest.mark.parametrize(
    ("job", "kind", "is_assumed", "answer", "limit", "part"),
    [
        (perfect, "strong", False, "yes", 32, None),
        (serial_part, "strong", False, "partly", 16, "waiting"),
        (lambda n: perfect(n, communication=0.4 * n), "strong", False, "partly", 8, "communication"),
        (lambda n: timed(n, compute=1 / n, io=5), "strong", True, "no", 2, "io"),
        (lambda n: timed(n, compute=64 / n + 8), "strong", True, "partly", 4, "compute"),
        (lambda n: timed(n, asleep=64 / n), "strong", False, "yes", 32, None),
        (lambda n: timed(n, compute=5), "weak", True, "yes", 32, None),
        (lambda n: timed(n, compute=5, io=0.25 * n), "weak", True, "partly", 8, "io"),
        # It fits the caches from 4 ranks on, and gains nothing after that.
        (lambda n: timed(n, compute=(2 if n > 2 else 32) * 4 / n, waiting=max(0, 2 - 8 / n)), "strong", False, "partly", 4, "waiting"),
    ],
)  # fmt: skip
def test_the_limit_and_its_cause(job, kind, is_assumed, answer, limit, part):
    found = scaling(map(job, SIZES))
    assert (found.kind, found.is_assumed, found.answer) == (kind, is_assumed, answer)
    assert (found.pays_up_to, found.growing_part) == (limit, part)


def test_the_report_begins_with_the_answer_and_keeps_the_growth(tmp_path):
    result, text, _ = summary([*map(serial_part, SIZES * 3)])
    assert text.startswith(
        "mpiwhy scale: it scales to 16 ranks, and 32 do not pay: 32 ranks are 9.6"
    )
    assert "32 3.5 s 9.57 60% 58% 42% does not pay" in text
    assert "largest loss is the time spent waiting for other ranks: 1.5 s" in text
    assert "connections.finalize 1 6 28 120 496 quadratic" in text
    assert "may level off" in result.growth["time_s.waiting"].withheld
    write_plot(result, {}, str(tmp_path / "p.svg"))
    drawn = "".join(ElementTree.parse(tmp_path / "p.svg").getroot().itertext())
    assert all(each in drawn for each in ("It scales to 16 ranks", "60%", "waiting for other"))


def test_work_that_grows_with_the_ranks_gets_both_readings_until_the_user_chooses():
    trials = [timed(n, compute=5) for n in SIZES]
    text = summary(trials)[1]
    assert text.startswith("mpiwhy scale: if the problem grew with the ranks, it scales to 32")
    assert "if it did not, more ranks gain little or nothing" in text
    strong, weak = scaling(trials, "strong"), scaling(trials, "weak")
    assert (strong.answer, strong.growing_part, strong.is_assumed) == ("no", "compute", False)
    assert (weak.answer, weak.sizes[1].speedup, weak.is_assumed) == ("yes", 2, False)


@pytest.mark.parametrize(
    ("last", "limit", "efficiency"),
    [
        (perfect(8, queued=20), 4, None),
        (perfect(8, waiting=20, rules=["cpu-quota"]), 4, None),
        (perfect(8, queued=1), 8, 0.8889),
        (perfect(8, io=8, oversubscribed=True), 4, 0.5),  # but no rank waited for a CPU
    ],
)
def test_a_lack_of_cpus_is_never_blamed_on_the_job(last, limit, efficiency):
    found = scaling([perfect(2), perfect(4), last])
    assert (found.pays_up_to, found.sizes[-1].efficiency) == (limit, efficiency)
    assert found.answer == ("partly" if efficiency == 0.5 else "yes")


@pytest.mark.parametrize(
    ("trials", "why"),
    [
        ([perfect(2), perfect(2)], "two sizes"),
        ([perfect(2), perfect(4, queued=16)], "only one size had enough CPUs"),
        ([timed(2, compute=0.002), timed(4, compute=0.001)], "too short"),
    ],
)
def test_no_answer_without_grounds(trials, why):
    result, text, _ = summary(trials)
    assert (result.scaling.answer, why in result.scaling.withheld) == ("unknown", True)
    assert "cannot tell whether it scales" in text


def test_a_close_call_and_a_wide_step_are_said_to_be_so():
    text = summary([perfect(2), perfect(16, waiting=1.8)])[1]
    assert "it seems not to scale from 2 to 16 ranks" in text
    assert "Noise could put the limit from 2 to 16 ranks; try --repeat 3." in text
    assert "A size between 2 and 16 may still pay." in text


def test_noise_rarely_hides_the_true_limit():
    """At 16 ranks this job pays by a hair, with an efficiency of 71 %."""
    rng = random.Random(1)

    def noisy(n):
        by = rng.lognormvariate(0, 0.05)
        return timed(n, compute=66 / n * by, waiting=(2 - 2 / n) * by)

    ranges = [scaling(map(noisy, SIZES * 3)).pays_up_to_range for _ in range(50)]
    assert sum(low <= 16 <= high for low, high in ranges) >= 47


def test_growing_memory_is_forecast_and_a_slow_start_is_named():
    trials = [perfect(n, memory=(50 + 10 * n) << 20, init_s=0.1 * n) for n in SIZES]
    text = summary(trials)[1]
    assert "peak_memory_bytes 70 MB 90 MB 130 MB 210 MB 370 MB linear 78 GB" in text
    assert "Starting and ending are not counted, and grew from 0.30 s to 3.3 s" in text
    assert "time_s.paging" not in text
