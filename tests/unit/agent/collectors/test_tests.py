from mpiwhy.agent.collectors.tests import CtestLog, name_of, read_tests

CTEST = (1, 0.0)


def test_the_log_is_read_as_it_grows_and_output_is_no_entry(tmp_path):
    text = (
        b'1/2 Testing: a b\n1/2 Test: a b\nCommand: "x" "y"\nDirectory: /\nOutput:\n'
        b'2/2 Test: fake\nCommand: "z"\nTest time =   9.00 sec\n' + b"x" * 20000 + b"\n"
        b"<end of output>\nTest time =   0.25 sec\n"
    )
    path = tmp_path / "LastTest.log"
    path.touch()
    log, found = CtestLog(CTEST, str(path), str(tmp_path)), []
    for at in range(0, len(text), 7):
        with path.open("ab") as file:
            file.write(text[at : at + 7])
        found += log.new_entries()
    log.close()
    assert [(e.name, e.command, e.seconds) for e in found] == [("a b", '"x" "y"', 0.25)]


def test_a_running_test_is_named_by_the_one_definition_that_fits(tmp_path):
    (tmp_path / "a b").mkdir()
    (tmp_path / "CTestTestfile.cmake").write_text(f"""
# add_test(comment "mpiexec" "x")
add_test([=[one (1)]=] "/usr/bin/mpiexec" "-n" "2" "/b/app" "a\\"b)")
add_test(serial "/b/app")
add_test(script "/b/run.sh" "x")
add_test(shell "sh" "-c" "cd x && mpiexec -n 3 ./app")
add_test(twin1 "mpiexec" "./twin")
subdirs("a b" "." "missing")
include("{tmp_path}/found.cmake")
""")
    (tmp_path / "a b/CTestTestfile.cmake").write_text('add_test(twin2 "mpiexec" "./twin")')
    (tmp_path / "found.cmake").write_text("  add_test( A.B mpiexec /b/app [==[--only=A.B]==])")
    tests = read_tests(str(tmp_path))
    expected = {
        'mpiexec -n 2 /b/app a"b)': "one (1)",
        "/bin/sh /b/run.sh x": "script",
        "mpiexec -n 3 ./app": "shell",
        "mpiexec /b/app --only=A.B": "A.B",
        "mpiexec /b/app": None,
        "mpiexec ./twin": None,
    }
    assert {line: name_of(line.split(), tests, ()) for line in expected} == expected
    assert name_of(["mpiexec", "./twin"], tests, {"twin1"}) == "twin2"
