from mpiwhy.model.naming import _match
from mpiwhy.observe.ctest_log import CtestLog
from mpiwhy.recording.records import Ancestor, CtestEntry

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


def test_a_command_that_was_replaced_is_known_by_the_words_that_it_kept():
    entries = [entry("serial", "/b/unit", 1, 1), entry("wrapped", "/b/run.sh /b/solver", 1, 1)]
    assert names(entries, ("mpiexec -n 2 ./solver", 1, 1)) == ["wrapped"]


def test_a_test_that_never_ended_takes_no_other_name():
    entries = [entry("serial", "unit", 1, 1)]
    assert names(entries, ("mpiexec hang", 1, 60), ("mpiexec hang", 1, None)) == [None, None]


def test_the_log_is_read_as_it_grows_and_output_is_no_entry(tmp_path):
    text = (
        b'1/2 Testing: a b\n1/2 Test: a b\nCommand: "x" "y"\nDirectory: /\nOutput:\n'
        b'2/2 Test: fake\nCommand: "z"\nTest time =   9.00 sec\n' + b"x" * 20000 + b"\n"
        b"<end of output>\nTest time =   0.25 sec\n"
    )
    path = tmp_path / "LastTest.log"
    path.touch()
    log, found = CtestLog(CTEST, str(path)), []
    for at in range(0, len(text), 7):
        with path.open("ab") as file:
            file.write(text[at : at + 7])
        found += log.new_entries()
    log.close()
    assert [(e.name, e.command, e.seconds) for e in found] == [("a b", '"x" "y"', 0.25)]
