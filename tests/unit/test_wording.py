import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpiwhy import wording
from tests.support.escapes import OBEYED, texts
from tests.support.jobs import execute


@given(st.lists(texts, min_size=1, max_size=4), texts, texts)
def test_a_shell_reads_a_printed_line_back(words, value, unset):
    env = {"OMP_A": value, "OMP_B;" + unset.replace("=", ""): None}
    line = wording.shell_line(["printf", "%s\\0", *words], env)
    assert (wording.printable(line), OBEYED.search(line)) == (line, None)
    out = subprocess.run(["bash", "-c", line], capture_output=True, check=True).stdout
    assert out.decode().split("\0")[:-1] == words


@pytest.mark.parametrize("program", ["::error::x", "A=b", "time"])
def test_a_first_word_and_the_names_of_variables_are_quoted(program, tmp_path):
    (tmp_path / program).write_text('#!/bin/bash\nprintenv "$1"')
    (tmp_path / program).chmod(0o755)
    name = "A" if "=" in program else "A b;c"
    line = wording.shell_line([program, name], {name: "$(x) 'y'"})
    assert not OBEYED.search(wording.shell_line([program]))
    env = {"PATH": f".:{os.environ['PATH']}"}
    assert execute(["bash", "-c", line], cwd=tmp_path, env=env).stdout == b"$(x) 'y'\n"


def test_parts_that_are_missing_are_left_out_or_counted():
    assert wording.joined(", ", "a", False, None, "", "b") == "a, b"
    assert [wording.first_few(["a", "b"], most) for most in (1, 2)] == [["a", "1 more"], ["a", "b"]]
    assert [wording.part_of(n, 8, "rank") for n in (3, 8)] == ["3 of 8 ranks", "8 ranks"]


def test_printed_words_are_the_same_words_to_a_shell():
    words = ["a b", "it's", "$HOME", "`id`", "\x1b[2J\n'\\", "é", "", "*", "a=b"]
    line = wording.shell_line(["printf", "%s\\0", *words])
    assert line.isprintable()
    echoed = subprocess.run(["bash", "-c", line], capture_output=True, check=True).stdout
    assert echoed.decode().split("\0")[:-1] == words


@pytest.mark.parametrize(
    ("names", "folded"),
    [
        ([f"node{n:03}" for n in range(1, 256)], "node[001-255]"),
        (["n9", "n10", "n12", "login"], "login,n[9-10,12]"),
        (["a1.site", "a2.site"], "a[1-2].site"),
        (["r1n1", "r1n2", "r2n1"], "r1n[1-2],r2n1"),
        (["n1", "n01"], "n01,n1"),
    ],
)
def test_host_names_fold(names, folded):
    assert wording.hosts(names) == folded
