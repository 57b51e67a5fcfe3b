import re

from hypothesis import given

from mpiwhy import wording
from mpiwhy.recording import records
from mpiwhy.report.html.page import html_of
from mpiwhy.report.markdown import markdown_of, prose
from tests.support.escapes import GITHUB, texts
from tests.support.judging import stored
from tests.support.reports import result_and_run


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


@given(texts)
def test_prose_is_one_paragraph_of_text_and_code(text):
    tokens = GITHUB.parse(prose(text))
    assert [token.type for token in tokens] in ([], ["paragraph_open", "inline", "paragraph_close"])
    for child in tokens[1].children if tokens else ():
        assert child.type in ("text", "code_inline")
        assert child.type == "code_inline" or not re.search(r"[@#$<&]|www\.|:\w+:", child.content)
