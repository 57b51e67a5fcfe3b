"""Calls between the probe's files run one way, in the order that probe.h states."""

import re
import subprocess
import sys

import pytest

from mpiwhy.probe.build import SOURCES, compile_command

_, *_SECTIONS = re.split(r"(?m)^/\* (\w+)\.c\b", (SOURCES / "probe.h").read_text())
DECLARATIONS = dict(zip(_SECTIONS[::2], _SECTIONS[1::2], strict=True))  # by file, the lowest first


def symbols(path, *options):
    listed = subprocess.check_output(["nm", "--portability", *options, path], text=True)
    return {line.split()[0] for line in listed.splitlines()}


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("objects")
    subprocess.run([*compile_command(scratch), "-O0", "-c"], cwd=scratch, check=True)
    return {path.stem: path for path in scratch.glob("*.o")}


@pytest.fixture(scope="module")
def uses(objects):
    """The file that uses a name, the name, and the file that defines it."""
    homes = {
        name: file
        for file, path in objects.items()
        for name in symbols(path, "--defined-only", "--extern-only")
    }
    return [
        (file, name, homes[name])
        for file, path in objects.items()
        for name in symbols(path, "--undefined-only") & homes.keys()
    ]


def test_the_header_lists_every_file(objects):
    assert sorted(DECLARATIONS) == sorted(objects)


def test_a_file_uses_only_those_listed_before_it(uses):
    place = list(DECLARATIONS).index
    assert ("threads", "open_record", "agent") in uses
    assert [(user, name, home) for user, name, home in uses if place(home) > place(user)] == []


def test_each_shared_name_is_declared_under_its_file(uses):
    assert [n for _, n, home in uses if not re.search(rf"\b{n}\b", DECLARATIONS[home])] == []


def test_building_needs_no_other_package():
    """A wheel is built where mpiwhy's dependencies are not installed."""
    code = "import mpiwhy.entry.build, mpiwhy.probe.build"
    subprocess.run([sys.executable, "-S", "-c", code], cwd=SOURCES.parents[2], check=True)
