"""Logs and scheduler traces, from the file to the report."""

import io
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpiwhy.logs.files import read_file
from mpiwhy.logs.timehist import SchedTrace
from mpiwhy.report.files import json_text
from mpiwhy.report.terminal.read import show
from mpiwhy.results.read import reading_of_log, reading_of_trace
from tests.support.refusals import answer_or_refusal
from tests.support.texts import damaged, jumbles
from tests.unit.logs.test_dedup import LABELS, WARNING
from tests.unit.logs.test_files import rows

PIECES = (
    *("[1] ", "3: ", "[1,0]<stderr>:", "rank ", "[node1:77] ", "12:00:01 ", "\x1b[31m", "{", "<"),
    *(WARNING, "srun: error: n1: task ", "[[1,2],", "\n"),
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "job.log"

    def run(text):
        path.write_bytes(text.encode())
        return read_file(str(path))

    return run


@given(
    st.sampled_from(LABELS),
    st.lists(st.integers(0, 59), min_size=3, max_size=30),
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from(["{}\n", "{}\r\n", "{}\r", "{} \t\n\n  \n", "\x1b[31m{}\x1b[0m\n"]),
)
def test_lines_are_counted_by_rank_however_they_were_saved(read, label, ranks, start, form):
    log = read(start + "".join(form.format(label.format(rank=n) + WARNING) for n in ranks))
    assert log.lines == len(ranks)
    assert [(each.example, each.by_rank) for each in log.messages] == [(WARNING, Counter(ranks))]


@settings(max_examples=60)
@given(jumbles(*PIECES).map(lambda text: f"{text}\n" * 3) | damaged("\n".join(rows([0, 1, 0, 2]))))
def test_any_text_is_reported_or_refused(read, text):
    if content := answer_or_refusal(read, text):
        reading = (reading_of_trace if isinstance(content, SchedTrace) else reading_of_log)(content)
        screen = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
        show(reading, screen)
        assert screen.buffer.getvalue().decode().replace("\n", "").isprintable()
        assert json_text(reading)
