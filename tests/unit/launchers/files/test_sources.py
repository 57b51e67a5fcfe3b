from mpiwhy.launchers.files import sources


def test_files_as_people_save_them():
    hosts = sources.without_comments("\ufeffa slots=2\r\n\r\n# title\r\n  me@b:4 # last\r\n")
    assert sources.hosts_in_file(hosts) == ["a", "b"]
    entries = sources.without_comments("\ufeffa=1\r\n\r\n# b = 2\r\n\tc  =  x y \r\n--mca d 4\r\n")
    assert sources.parameters(entries) == [(1, "a", "1"), (4, "c", "x y"), (5, "d", "4")]


def test_old_line_ends_and_quoted_values():
    entries = sources.without_comments('a = "x,y"\rb = 1\r')
    assert sources.parameters(entries) == [(1, "a", "x,y"), (2, "b", "1")]
