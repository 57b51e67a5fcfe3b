from mpiwhy.supervisor.output import fold_part


def test_with_no_time_the_two_ends_of_a_file_are_read(tmp_path):
    path = tmp_path / "log"
    path.write_bytes(b"earlier\n" * 9 + b"at the start\n" * 30_000 + b"at the end\n" * 300_000)
    with open(path, "rb") as file:
        hurried, whole = (fold_part(file.fileno(), 72, path.stat().st_size, s) for s in (0, 60))
    assert (hurried.is_whole, whole.is_whole, whole.lines) == (False, True, 330_000)
    assert {message.example for message in hurried.messages} == {"at the start", "at the end"}
