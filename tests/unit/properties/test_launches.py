"""Launch lines, and the files that they name."""

import json
import os
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpiwhy.cli.main import dispatch
from mpiwhy.errors import Unpredictable
from mpiwhy.launchers import hosts, programs
from mpiwhy.launchers.cmdline import LaunchLine
from mpiwhy.launchers.files import sources
from mpiwhy.launchers.hydra.launcher import Hydra
from mpiwhy.launchers.openmpi.launcher import OpenMpi
from mpiwhy.launchers.srun.launcher import Srun
from tests.support.odd_lines import any_line
from tests.support.refusals import answer_or_refusal
from tests.support.texts import jumbles

GRAMMARS = st.sampled_from([OpenMpi.grammar, Hydra.grammar, Srun.grammar])
WORDS = st.sampled_from(
    ["-n", "4", "-n4", "--mca", "-genv", "A=1", "--map-by=core", "-l", "--", "-", ":", "", "./app"]
)
HOSTS = st.lists(
    st.tuples(
        st.sampled_from(["a", "n01", "b-2.site", "10.0.0.1"]), st.none() | st.integers(1, 99)
    ),
    min_size=1,
    max_size=4,
)


@given(GRAMMARS, st.lists(WORDS))
def test_a_line_comes_back_as_typed_and_an_edit_can_be_undone(grammar, words):
    line = LaunchLine(["mpirun", *words], grammar, {"app"})
    assert line.words() == ["mpirun", *words]
    line.add("--new", "1")
    assert line.words() == ["mpirun", "--new", "1", *words]
    line.remove(line.find("new"))
    assert line.words() == ["mpirun", *words]


@given(GRAMMARS, st.lists(WORDS.filter(lambda word: word != ":")))
def test_a_programs_arguments_are_never_the_launchers(grammar, arguments):
    (context,) = LaunchLine(["mpirun", "-n", "2", "./app", *arguments], grammar, {"app"}).contexts
    assert (list(map(str, context.options)), context.program) == (["-n 2"], ["./app", *arguments])


def test_a_line_with_very_many_words_is_read_in_one_pass():
    for words in (["mpirun", "./app", *["input"] * 100_000], ["mpirun", *["-x", "A"] * 20_000]):
        assert LaunchLine(programs.as_typed(words), OpenMpi.grammar).words() == words


@st.composite
def saved(draw, lines):
    """As `read_text` gives a file that any editor has saved."""
    end = draw(st.sampled_from(["\n", "\r\n", " \n\n", "\t# why: a=1\n"]))
    start = draw(st.sampled_from(["", "\ufeff", "# title\n", "  "]))
    return sources.without_comments(start + end.join(lines) + draw(st.sampled_from(["", end])))


@given(HOSTS, st.sampled_from([":{}", " slots={}", "\tslots = {} max_slots=99"]), st.data())
def test_a_host_file_comes_back(entries, form, data):
    text = data.draw(saved([name + (form.format(n) if n else "") for name, n in entries]))
    assert hosts.in_file("f", {"f": text}) == entries
    assert sources.hosts_in_file(text) == [name for name, _ in entries]


@given(jumbles("a", "u@", " slots=", " max_slots=", ":", "4", "\n"))
def test_any_text_is_a_host_file_or_is_refused(text):
    found = answer_or_refusal(hosts.in_file, "f", {"f": text}, errors=(ValueError, Unpredictable))
    assert all(host.name and host.slots != 0 for host in found or [])


@given(
    st.lists(
        st.tuples(st.sampled_from(["btl", "a_b"]), st.sampled_from(["1", "^tcp,self", "a=b"]))
    ),
    st.sampled_from(["{}={}", "{} = {}", '{} = "{}"', "--mca {} {}", "-x A=1 -mca {} '{}'"]),
    st.data(),
)
def test_a_parameter_file_comes_back(entries, form, data):
    text = data.draw(saved([form.format(*entry) for entry in entries]))
    assert [entry[1:] for entry in sources.parameters(text)] == entries


def test_a_line_of_a_tune_file_holds_several_parameters():
    assert sources.parameters("\n--mca a 1 --mca b 'x y'") == [(2, "a", "1"), (2, "b", "x y")]


def test_a_file_is_named_with_a_space_or_an_equals_sign():
    named = sources.named_on_line(["mpirun", "--hostfile=h", "--app", "a", "--tune"])
    assert named == [(sources.HOSTS, "h"), (sources.CONTEXTS, "a")]


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(launcher, env, words):
        monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path), "PATH": str(tmp_path)} | env)
        node = "--topology=pack:2 numa:1 l3:1 core:4 pu:2"
        dispatch(["check", node, f"--launcher={launcher}", "--json=r.json", "--", *words])
        return json.loads((tmp_path / "r.json").read_text())

    return run


def test_srun_with_fewer_tasks_than_nodes_gets_an_answer(check):
    assert check("srun-22.05", {}, ["srun", "-N2", "-n1", "-c32", "./app"])["refused"]


def test_any_line_is_placed_on_the_node_or_given_a_reason(check, request):
    placed = 0
    for seed in range(2000 if request.config.getoption("--full") else 200):
        if result := answer_or_refusal(check, *any_line(random.Random(seed))):
            ranks = result["placement"] or []
            masks = [set(rank["cpus"]) for rank in ranks if rank["cpus"] is not None]
            assert masks or result["refused"] or result["not_observed"], seed
            assert all(mask and mask <= set(range(16)) for mask in masks), seed
            placed += bool(masks)
    assert placed > 15
