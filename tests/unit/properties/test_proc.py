"""What the kernel and the stack tools write, with any name that a user can put into it."""

import os
import threading
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mpiwhy.agent.collectors.numa import parse_numa_maps
from mpiwhy.agent.collectors.tests import CtestLog
from mpiwhy.linux import eh_frame, elf, procfs, python_stacks
from mpiwhy.linux.cgroups import Cgroups
from mpiwhy.linux.linked import linked_libraries
from mpiwhy.recording.records import Frame
from tests.support.texts import damaged, jumbles

THREAD_NAMES = st.lists(
    st.sampled_from(
        [b" ", b"(", b")", b") R 1 ", b" (", b"\n", b"\nse.nr_mig", b":", b"\xff", b"a"]
    )
).map(lambda pieces: b"".join(pieces)[:15])
FILE_NAMES = st.text(" \t\n\r\f\x1c\x85\u2028\\04-:aé", min_size=1, max_size=8)
COUNTS = st.integers(0, 2**40)


@given(THREAD_NAMES, st.lists(COUNTS, min_size=4, max_size=4))
def test_a_thread_name_cannot_shift_the_fields_of_stat(name, numbers):
    fields = dict.fromkeys(range(4, 53), 0) | dict(zip((4, 20, 22, 39), numbers, strict=True))
    stat = procfs.parse_stat(b"42 (%b) S " % name + b" ".join(b"%d" % n for n in fields.values()))
    assert (stat.pid, stat.name, stat.state) == (42, procfs.text(name), "S")
    assert [
        stat.parent,
        stat.threads,
        round(stat.started / procfs.TICK_S),
        stat.last_cpu,
    ] == numbers


@settings(max_examples=40)
@given(THREAD_NAMES.filter(bool))
def test_this_kernel_with_any_thread_name(name):
    task = Path(f"/proc/self/task/{threading.get_native_id()}")
    before = (task / "comm").read_bytes()[:-1]
    (task / "comm").write_bytes(name)
    try:
        stat, sched = procfs.read(f"{task}/stat"), procfs.read(f"{task}/sched")
    finally:
        (task / "comm").write_bytes(before)
    assert procfs.parse_stat(stat)[1:4] == (procfs.text(name), "R", os.getppid())
    assert not sched or procfs.parse_sched(sched)


@given(damaged("42 (app) S " + " ".join(map(str, range(4, 53)))))
def test_a_damaged_stat_is_read_whole_or_not_at_all(text):
    assert isinstance(procfs.parse_stat(text.encode()), procfs.Stat | None)


@given(THREAD_NAMES, COUNTS, COUNTS)
def test_the_counters_of_sched(name, migrations, switches):
    sched = b"%b (7, #threads: 1)\n-----\nse.nr_migrations  : %d\nnr_migrations_cold : 5\n"
    sched += b"nr_voluntary_switches : %d\nnr_involuntary_switches : 6\n"
    assert procfs.parse_sched(sched % (name, migrations, switches)) == (migrations, switches)


@given(st.dictionaries(st.text("A_ \né", min_size=1), st.text("a= \n\\é"), max_size=4))
def test_arguments_and_variables_come_back(env):
    assert procfs.parse_environ("".join(f"{k}={v}\0" for k, v in env.items()).encode()) == env
    words = list(env.values())
    assert procfs.parse_words("".join(f"{word}\0" for word in words).encode()) == words


def escaped(path):
    return "".join(f"\\{ord(c):03o}" if c in " \t\n\\" else c for c in path)


@given(FILE_NAMES, FILE_NAMES, st.sampled_from(["", "shared:4 ", "shared:4 master:1 "]))
@example("\\040", " - ", "")
def test_mounts_come_back(root, place, tags):
    line = f"30 23 0:26 /{escaped(root)} /{escaped(place)} rw {tags}- nfs4 {escaped(place)} rw,x\n"
    assert procfs.parse_mounts(line * 2) == [(f"/{root}", f"/{place}", "nfs4", "rw,x")] * 2


@settings(max_examples=30)
@given(FILE_NAMES, FILE_NAMES.filter(lambda name: "\n" not in name))
def test_a_quota_is_found_under_any_names(tmp_path_factory, place, group):
    tree = tmp_path_factory.mktemp("cgroup") / place
    (tree / group).mkdir(parents=True)
    (tree / group / "cpu.max").write_text("50000 100000\n")
    cgroups = Cgroups(f"30 23 0:26 / {escaped(str(tree))} rw - cgroup2 none rw\n")
    assert cgroups.enter(f"0::/{group}\n") == (None, [str(tree / group)])


@given(st.dictionaries(st.integers(0, 63), COUNTS, max_size=4), st.sampled_from([4, 2048]))
def test_memory_by_numa_node(pages, page_kib):
    nodes = "".join(f" N{node}={count}" for node, count in pages.items())
    own = f"7f00 default anon=1{nodes} kernelpagesize_kB={page_kib}\n"
    mapped = "7f01 default file=/a\\040N0\\0759 anon=1 N0=9 kernelpagesize_kB=4\n"
    expected = {node: 2 * count * page_kib for node, count in pages.items()}
    assert parse_numa_maps((own + mapped + own).encode()) == expected


FUNCTIONS = st.sampled_from(["main", "<module>", "A.run", "f.<locals>.g"])
PATHS = st.sampled_from(["/lib/libc.so.6", "/my work/a", "/a (copy)/b", "/a-b/c"])


@given(st.lists(st.tuples(FUNCTIONS, PATHS), max_size=3))
def test_the_frames_that_py_spy_prints_come_back(frames):
    def written(form):
        return "".join(form.format(at, *frame) for at, frame in enumerate(frames))

    in_source = tuple(Frame(function, "", f"{path}:7") for function, path in frames)
    dump = 'Process 9: a\n\nThread 19 (idle)\n    f (/x.py:1)\nThread 9 (active): "MainThread"\n'
    assert python_stacks.parse_dump(dump + written("    {1} ({2}:7)\n"), 9) == in_source
    samples = f"thread (9): MainThread{written(';{1} ({2}:7)')} 5\nthread (19);f (/x.py:1) 3\n"
    innermost = [((frame,), 5) for frame in in_source[-1:]]
    assert list(python_stacks.parse_samples(samples, 9)) == innermost


@given(output=jumbles("1/2 Test: b\n", "Command: c\n", "Test time = 9 sec\n", "x" * 9000))
@example(output="<end of output>\nTest time = 999999999999 sec\n")
def test_what_a_test_prints_does_not_change_its_entry(tmp_path_factory, output):
    path = tmp_path_factory.getbasetemp() / "LastTest.log"
    text = f"1/1 Test: a\nCommand: app\n{output}\n<end of output>\nTest time =   0.25 sec\n"
    path.write_bytes(text.encode())
    log = CtestLog((1, 0.0), str(path), str(path.parent))
    entries = log.new_entries()
    log.close()
    assert [(each.name, each.command, each.seconds) for each in entries] == [("a", "app", 0.25)]


@pytest.fixture(scope="module")
def program():
    return Path("/bin/true").read_bytes()


@settings(max_examples=60)
@given(at=st.sampled_from(range(0, 700, 2)), patch=st.sampled_from([b"\0", b"\1", b"\xff"]))
@example(at=32, patch=b"\xff")
@example(at=40, patch=b"\xff")
def test_a_damaged_program_gives_an_answer(program, tmp_path_factory, at, patch):
    path = tmp_path_factory.getbasetemp() / f"program-{at}-{patch.hex()}"
    path.write_bytes(program[:at] + patch * 8 + program[at + 8 :])
    assert isinstance(elf.is_static(str(path)), bool)
    assert isinstance(elf.symbol_at(str(path), 0x2000), str)
    assert isinstance(elf.code_shift(str(path), 0x2000), int)
    assert isinstance(elf.variable_named(str(path), "stdout", 8), int | None)
    assert len(elf.data_of(str(path))) == 2
    assert isinstance(eh_frame.step_at(str(path), 0x2400), eh_frame.Step | None)
    assert isinstance(linked_libraries(str(path), {}), list | None)
