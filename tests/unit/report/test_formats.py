"""The formats of `mpiwhy report`, where they go, and that a user's text stays text in them."""

import json
import os
import re
import resource
import subprocess
import sys
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from mpiwhy import wording
from mpiwhy.cli.commands import report
from mpiwhy.errors import UserError
from mpiwhy.recording import records
from mpiwhy.recording.directories import read_directories
from mpiwhy.report.formats import FORMATS
from mpiwhy.report.html import cores, timelines
from mpiwhy.report.html.page import html_of
from mpiwhy.report.markdown import markdown_of, prose
from mpiwhy.report.perfetto import trace_of
from mpiwhy.report.terminal.widgets import paragraph
from mpiwhy.results import timeline
from tests.support.generated import write_cluster
from tests.support.jobs import MPIWHY, execute
from tests.support.judging import stored
from tests.support.reports import HOSTILE, renamed, result_and_run
from tests.support.store_recordings import STORE, unpack

OBEYED = re.compile(r"^\s*::|##(vso)?\[|[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", re.M)
GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
NAMES = sorted(path.name.removesuffix(".0.gz") for path in STORE.glob("*.0.gz"))
VARIED = ["deadlock", "crash", "killed", "launch-outside", "ssh-never-returns", "five-fences"]
PIECES = [*"`*_~<>[]()!#@:|\\&$-+=.1 \n'\"a", "::", "##[", "```", "www.", "\x1b"]
texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@pytest.mark.parametrize(
    "name", [n if n in VARIED else pytest.param(n, marks=pytest.mark.full) for n in NAMES]
)
def test_every_format_tells_the_findings_and_the_gaps(name, tmp_path):
    result, run = result_and_run(stored(name, tmp_path))
    page, markdown, trace = (write(result, run) for write in (html_of, markdown_of, trace_of))
    for text in (page, markdown, trace):
        assert all(finding.rule in text for finding in result.findings)
        assert bool(re.search('>Not observed<|# Not observed|"not observed:', text)) == bool(
            result.not_observed
        )
        assert ("stopped by --" in text) == bool(result.stopped)
    ends = {}
    for event in (each for each in json.loads(trace)["traceEvents"] if each["ph"] == "X"):
        start, end = event["ts"], event["ts"] + event["dur"]
        around = [each for each in ends.get(event["tid"], []) if each > start]
        assert 0 <= start <= end <= min(around, default=end)
        ends[event["tid"]] = [*around, end]
    assert len(ends) >= sum(job.ranks_observed for job in result.jobs)


def test_the_trace_has_each_phase_and_fence_of_a_rank(tmp_path):
    result, run = result_and_run(stored("five-fences", tmp_path))
    events = json.loads(trace_of(result, run))["traceEvents"]
    (tid,) = (each["tid"] for each in events if each.get("args") == {"name": "rank 0, phases"})
    slices = [each for each in events if each["ph"] == "X" and each["tid"] == tid]
    kinds = ["launch", "init", *["fence"] * 4, "run", "finalize", "fence", "exit"]
    assert [each["cat"] for each in slices] == kinds
    phases = [each for each in slices if each["cat"] != "fence"]
    assert all(a["ts"] + a["dur"] == b["ts"] for a, b in pairwise(phases))
    assert (phases[-1]["ts"] + phases[-1]["dur"]) / 1e6 == pytest.approx(result.wall_s, abs=0.03)


def test_queueing_over_time_adds_up_to_the_counters(tmp_path):
    _, run = result_and_run(stored("inflated-slots", tmp_path))
    loads = timeline.load_on(run.home, run.started, run.wall_s / 50, 50)
    queued_s = sum(t.total.queue_us for rank in run.home.ranks for t in rank.threads) / 1e6
    assert sum(load.queued for load in loads) * run.wall_s / 50 == pytest.approx(queued_s, 0.02)
    assert loads[25] == pytest.approx((2, 3), abs=0.4)


def test_equal_nodes_and_ranks_are_folded_and_the_odd_ones_shown(tmp_path):
    write_cluster(tmp_path, 12, ranks=8, threads=2, seconds=20.0, confined={7})
    result, run = result_and_run(read_directories([str(tmp_path)]))
    (odd, usual), left_out = cores.pictures(result, run.nodes)
    assert (odd.hosts, odd.rules, len(usual.hosts)) == (["node008"], ["confined-threads"], 11)
    assert [(c.state, c.ranks, round(c.threads)) for c in odd.domains[0][1][:2]] == [
        ("crowded", "rank 56", 2),
        ("idle", "", 0),
    ]
    assert ({core.state for core in usual.domains[0][1]}, left_out) == ({"busy"}, set())
    run.jobs[0].ranks[50].moments["init_left"] += 5
    (chart,) = timelines.timelines(result, run)
    assert {row.label: row.rank.number for row in chart.whole.rows}["48-50"] == 50


@pytest.mark.full
def test_the_page_of_8192_ranks_is_small(tmp_path):
    write_cluster(tmp_path, 256, confined={7})
    page = html_of(*result_and_run(read_directories([str(tmp_path)])))
    assert len(page.encode()) < 500_000
    assert "node[001-007,009-256]" in page


@pytest.mark.parametrize(
    ("name", "phase"), [("abort", "run"), ("deadlock", "run"), ("endless-finalize", "finalize")]
)
def test_the_unfinished_phase_is_the_one_that_the_ranks_were_in(name, phase, tmp_path):
    text = FORMATS["text"].write(*result_and_run(stored(name, tmp_path)))
    assert re.findall(r"(\w+), unfinished", text) == [phase]


def test_a_suite_has_a_row_for_each_test_and_one_fix(tmp_path):
    recording = stored("spin-two-launches", tmp_path)
    launcher = result_and_run(recording)[1].jobs[1].launcher_id
    recording.streams[0].add(records.Named(launcher, "halo"))
    result, run = result_and_run(recording)
    assert "For the whole suite" not in markdown_of(result, run)  # the finding has that line
    result.suite.cure.env["OMP_NUM_THREADS"] = "1"
    line = wording.shell_line(result.suite.cure.argv, result.suite.cure.env)
    markdown = markdown_of(result, run)
    assert re.search(r"^\| `halo` \| 1 \|.* busy-wait \|$", markdown, re.M)
    assert line in markdown.partition("### For the whole suite")[2]
    assert "<td>halo</td>" in html_of(result, run).partition('id="suite"')[2]


def test_changes_by_the_cure_are_told(tmp_path):
    recording = stored("inflated-slots", tmp_path)
    (start,) = recording.all(records.Run)
    numbers = [process.number for process in recording.all(records.Process)]
    recording.streams[0].add(records.Change("yield", start.at + 1, numbers))
    for write in (html_of, markdown_of, trace_of):
        assert "made to yield while waiting" in write(*result_and_run(recording))


@pytest.mark.parametrize("name", ["deadlock", "flood", "inflated-slots"])
def test_no_format_drives_a_terminal_or_a_runner(name, tmp_path):
    names = ["node1", "node2", "chatty", "trouble", "flood", "wait_for_neighbour", "WARNING"]
    result, run = result_and_run(renamed(stored(name, tmp_path), dict.fromkeys(names, HOSTILE)))
    documents = {each: FORMATS[each].write(result, run) for each in FORMATS}
    for text in documents.values():
        assert "onerror" in text
        assert not OBEYED.search(text)
    assert HOSTILE in json.loads(documents["json"])["command"][-1] + result.jobs[0].hosts[0]
    tags = set(re.findall(r"<(\w+)", GITHUB.render(documents["markdown"])))
    assert not tags & {"a", "img", "script", "em", "s", "blockquote", "h1"}


def test_wrapping_starts_no_line_with_a_runner_command():
    for length in range(120):
        lines = paragraph("x" * length + " ::error::boom ##[error]", 100)
        assert not OBEYED.search("\n".join("".join(text for text, _ in line) for line in lines))


def test_read_repeats_no_runner_command(tmp_path):
    (tmp_path / "log").write_text("::error::a b ::warning::c ##[error]d\n" * 5000)
    out = execute([MPIWHY, "read", tmp_path / "log"]).stdout.decode()
    assert "error::a" in out
    assert not OBEYED.search(out)


@given(texts)
def test_prose_is_one_paragraph_of_text_and_code(text):
    tokens = GITHUB.parse(prose(text))
    assert [token.type for token in tokens] in ([], ["paragraph_open", "inline", "paragraph_close"])
    for child in tokens[1].children if tokens else ():
        assert child.type in ("text", "code_inline")
        assert child.type == "code_inline" or not re.search(r"[@#$<&]|www\.|:\w+:", child.content)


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


@pytest.mark.parametrize(
    ("options", "start"),
    [
        (["--output", "r.html"], "<!doctype html>"),
        (["--output", "r.MD"], "## mpiwhy: 1 problem"),
        (["--output", "r.json"], '{\n  "format": 1'),
        (["--output", "r.trace.json"], '{"traceEvents":'),
        (["--output", "r.txt"], "mpiwhy: 1 problem"),
        (["--output", "r.txt", "--format", "markdown"], "## mpiwhy"),
    ],
)
def test_the_ending_picks_the_format(options, start, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report.gc, "disable", lambda: None)
    assert report.main([*options, "--json", "-", str(unpack("proc-bind", tmp_path / "r"))]) == 0
    assert (tmp_path / options[1]).read_text().startswith(start)
    assert json.loads(capsys.readouterr().out)["findings"][0]["rule"] == "shared-cores"


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("no/such/r.md", "No such file"),
        ("r", "Is a directory"),
        ("new/", "Is a directory"),
        ("/dev/full", "No space left"),
        ("r/stored.0.node", "part of a recording"),
    ],
)
def test_a_bad_output_is_refused(output, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report.gc, "disable", lambda: None)
    before = (unpack("proc-bind", tmp_path / "r") / "stored.0.node").read_bytes()
    with pytest.raises(UserError, match=message):
        report.main(["--format", "markdown", "--output", output, "r"])
    assert [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()] == [before]


def test_a_write_that_fails_half_way_leaves_the_old_file(tmp_path):
    recording, old = unpack("proc-bind", tmp_path / "r"), tmp_path / "old.html"
    old.write_text("mine")
    done = execute(
        [MPIWHY, "report", recording, "--output", old],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert (done.returncode, b"Could not write" in done.stderr) == (2, True)
    assert (old.read_text(), sorted(tmp_path.iterdir())) == ("mine", [old, recording])


def test_a_full_stdout_gets_a_message(tmp_path):
    with open("/dev/full", "wb") as full:
        done = execute([MPIWHY, "report", unpack("proc-bind", tmp_path)], stdout=full)
    assert (done.returncode, b"Could not write to stdout: No space" in done.stderr) == (2, True)


def test_a_plain_run_imports_no_other_format(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "mpiwhy", "run", "--", "true"]
    imported = execute(command, cwd=tmp_path).stderr.decode()
    assert "mpiwhy.report.terminal.run" in imported
    assert not re.search(
        r"jinja2|redaction|report\.(html|perfetto|markdown|formats|github|phrases.tables)", imported
    )
