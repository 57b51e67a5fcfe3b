from mpiwhy.model.build.tests import _match
from mpiwhy.recording.records import Ancestor, CtestEntry
from mpiwhy.report.terminal import run
from mpiwhy.report.terminal.widgets import as_text
from mpiwhy.results.run import diagnose
from mpiwhy.wording import brief_line
from tests.support.judging import judged, stored

CTEST = (1, 0.0)


def entry(name, command, started, seconds):
    quoted = " ".join(f'"{word}"' for word in command.split())
    return CtestEntry(
        CTEST, name, quoted, seconds, started + seconds - 0.1, started + seconds + 0.1
    )


def names(entries, *processes):
    tests = [
        Ancestor((pid, started), CTEST, "", command.split(), "")
        for pid, (command, started, _) in enumerate(processes)
    ]
    gone = {t.id: t.id[1] + s for t, (*_, s) in zip(tests, processes, strict=True) if s}
    found = _match(entries, tests, gone)
    return [found.get(test.id) for test in tests]


def test_equal_commands_are_told_apart_by_their_times():
    entries = [
        entry("short", "run", 1, 0.2),
        entry("long", "run", 1, 0.4),
        entry("late", "run", 5, 0.2),
    ]
    found = names(entries, ("run", 5, 0.2), ("run", 1, 0.4), ("run", 1, 0.2))
    assert found == ["late", "long", "short"]


def test_an_end_that_is_seen_late_does_not_shift_the_names_of_equal_commands():
    entries = [entry("a", "run", 1, 0.35), entry("b", "run", 1.1, 0.44)]
    assert names(entries, ("run", 1, 0.44), ("run", 1.1, 0.45)) == ["a", "b"]


def test_a_command_that_was_replaced_is_known_by_the_words_that_it_kept():
    entries = [entry("serial", "/b/unit", 1, 1), entry("wrapped", "/b/run.sh /b/solver", 1, 1)]
    assert names(entries, ("mpiexec -n 2 ./solver", 1, 1)) == ["wrapped"]


def test_a_test_that_never_ended_takes_no_other_name():
    entries = [entry("serial", "unit", 1, 1)]
    assert names(entries, ("mpiexec hang", 1, 60), ("mpiexec hang", 1, None)) == [None, None]


def test_a_note_names_its_tests(tmp_path):
    result = diagnose(stored("spin-two-launches", tmp_path), None)
    finding = result.findings[0]
    finding.severity, finding.where, result.jobs[0].test = "note", finding.where[:1], "halo"
    assert "Where: test `halo`." in as_text(run.layout(result))


def test_a_long_line_loses_its_directories_before_its_program():
    argv = ["/usr/bin/mpiexec", "-n", "2", "/a/long/way/to/app", "in/x"]
    assert (brief_line(argv, 30), brief_line(argv, 50)) == ("mpiexec -n 2 app in/x", " ".join(argv))


def test_a_suite_that_hangs_in_its_first_launch_names_the_test(tmp_path):
    result = diagnose(stored("deadlock", tmp_path), None)
    result.jobs[0].test = "halo"
    assert "(test halo, " in as_text(run.layout(result))


def test_the_daemon_of_a_singleton_is_no_thread_pool_to_shrink(tmp_path):
    result, _ = judged(stored("suite-with-a-singleton", tmp_path))
    (spinning,) = (each for each in result["findings"] if each["rule"] == "busy-wait")
    assert spinning["fixes"][0]["env"] == {"OMPI_MCA_mpi_yield_when_idle": "1"}


def test_an_abort_is_not_blamed_for_a_suite_that_was_stopped_for_a_hang(tmp_path):
    result, _ = judged(stored("suite-stopped", tmp_path))
    severities = {each["rule"]: each["severity"] for each in result["findings"]}
    assert (severities["stall"], severities["failed-rank"]) == ("problem", "note")


def test_the_cure_is_shown_if_it_is_the_fix_of_a_note_that_has_only_its_title(tmp_path):
    result = diagnose(stored("suite-stopped", tmp_path), None)
    stall, spinning, _ = result.findings
    assert (stall.severity, spinning.fixes[0].env) == ("problem", result.suite.cure.env)
    assert "For the whole suite" not in run.text_of(result)
    spinning.severity = "note"
    assert "OMPI_MCA_mpi_yield_when_idle=1" in run.text_of(result)
