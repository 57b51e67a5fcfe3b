import pty

from mpiwhy.report.terminal.widgets import as_text, columns, paragraph, write
from tests.support.escapes import OBEYED
from tests.support.jobs import MPIWHY, execute


def test_wrapping_starts_no_line_with_a_runner_command():
    for length in range(120):
        lines = paragraph("x" * length + " ::error::boom ##[error]", 100)
        assert not OBEYED.search("\n".join("".join(text for text, _ in line) for line in lines))


def test_read_repeats_no_runner_command(tmp_path):
    (tmp_path / "log").write_text("::error::a b ::warning::c ##[error]d\n" * 5000)
    out = execute([MPIWHY, "read", tmp_path / "log"]).stdout.decode()
    assert "error::a" in out
    assert not OBEYED.search(out)


def test_a_terminal_gets_no_control_character_from_a_layout():
    reader, writer = pty.openpty()
    with open(reader, "rb", buffering=0) as screen, open(writer, "w") as stream:
        write(lambda width: [[("a\x1b]0;b\x07", "")]], stream)
        assert screen.read(100).strip() == rb"a\x1b]0;b\x07"


def test_columns_are_aligned_and_the_last_is_not_padded():
    rows = [[(cell, "") for cell in row] for row in (["a", "100", "xyz"], ["bcd", "1", "x"])]
    assert as_text(columns(rows, " ", flush_right=[1])) == " a    100  xyz\n bcd    1  x\n"
