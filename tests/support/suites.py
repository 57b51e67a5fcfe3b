"""Writes test suites for the real CTest and pytest. A test is a name and a launch line."""

import shlex
import shutil
import sys

from tests.support.jobs import build_what_is_named, execute, require


def ctest_suite(stack, folder, tests, *options):
    """The command that runs it."""
    require(shutil.which("ctest"), "CMake")
    lines = ["cmake_minimum_required(VERSION 3.20)", "project(suite NONE)", "enable_testing()"]
    for name, line in tests.items():
        words = " ".join(f"[=[{word}]=]" for word in shlex.split(line))
        lines.append(
            f"add_test(NAME [=[{name}]=] COMMAND {words} WORKING_DIRECTORY {stack.directory})"
        )
    build_what_is_named(stack, set(tests.values()))
    (folder / "CMakeLists.txt").write_text("\n".join(lines))
    execute(["cmake", "-S", folder, "-B", folder / "build"]).check_returncode()
    return ["ctest", "--test-dir", str(folder / "build"), "--timeout", "100", *options]


def pytest_suite(stack, folder, tests):
    build_what_is_named(stack, set(tests.values()))
    (folder / "pytest.ini").write_text("[pytest]\n")
    (folder / "test_suite.py").write_text(f"""
import subprocess, pytest
TESTS = {tests!r}
@pytest.mark.parametrize("name", TESTS)
def test_launch(name):
    subprocess.run(TESTS[name], shell=True, check=True, timeout=100)
""")
    return [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(folder)]
