"""Folding logs. The labels are those that the real launchers write."""

import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpiwhy.logs import dedup, lines
from mpiwhy.logs.dedup import SHOWN, Deduplicator, RepeatFilter

WARNING = "warning: the queue is full"
LABELS = [
    "{rank:4}: ",
    "P1 {rank}: ",
    "[{rank}] ",
    "[1,{rank}]<stderr>:",
    "Fri Dec 25 16:19:{rank:02} 2026[1,{rank}]<stderr>:",
    "[1,{rank}]<stderr>: ",
    "[Fri Dec  4 16:19:44 2026][1,{rank}]<stdout>: ",
    "[1,{rank}][vm:58{rank}]<stderr>: ",
    "[prterun-vm-5879@1,{rank}]<stderr>: ",
    "[{rank}]<stderr>: ",
    "2026-03-02T10:00:{rank:02}.1234567Z [{rank}] ",
    "x3005c0s{rank}b0n0.hsn.example.org {rank}: ",
    "nid0000{rank:02} {rank}: ",
    "login.example {rank}: ",
]


def fold(text, step=1 << 20):
    data, deduplicator = text.encode() if isinstance(text, str) else text, Deduplicator()
    for start in range(0, len(data), step):
        deduplicator.feed(data[start : start + step])
    return deduplicator.finish("test")


def counted(text):
    return [(message.example, message.count, message.by_rank) for message in fold(text).messages]


@pytest.mark.parametrize("label", LABELS)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\x1b[0m\0\n"])
def test_labels(label, end):
    text = "".join(f"{label.format(rank=rank)}\x1b[1;31m{WARNING}{end}" for rank in (0, 7, 12, 7))
    assert counted(text) == [(WARNING, 4, {0: 1, 7: 2, 12: 1})]


@pytest.mark.parametrize(
    ("line", "names_ranks", "hosts"),
    [
        ("[c{n}-ib:{n}23] cannot map 0x7f{n:x}0c{n:x}", False, {"c3-ib", "c14-ib"}),
        ("[gpu{n}][[4711,1],{n}][btl_tcp.c:62] no route to 10.0.{n}.1:10{n}", True, {"gpu3", "gpu14"}),
        ("[17000000{n:02}.{n:06}] [w{n}:{n}99 :0]  mpool.c:55 UCX WARN leak", False, {"w3", "w14"}),
        ("libfabric:{n}77:17000000{n:02}::core:fi_open():9<warn> [{n}77:1] refused", False, set()),
        ("Rank {n} on nid000{n:02} (pid {n}1): retry at 9:05:{n:02}", True, {"nid00003", "nid00014"}),
        ("srun: error: x{n}: task {n}: Killed", True, {"x3", "x14"}),
        ("[{n}]PETSC ERROR: Zero pivot", True, set()),
        ("[{n:4}]: lost a packet", True, set()),
        ("gpu{n}:40{n}:50{n} [{n}] NCCL WARN refused", False, {"gpu3", "gpu14"}),
        ("[2026-01-05 10:00:{n:02}] 7f{n}:4{n}:5{n} [{n}] net.cc:9 NCCL WARN x", False, {"7f3", "7f14"}),
        ("[2026-01-05 10:00:{n:02}] g{n}:4{n}:5{n} [{n}] NCCL WARN x", False, {"g3", "g14"}),
        ("gpu{n}:40{n}: refused", False, {"gpu3", "gpu14"}),
        ("W01{n:02} 10:00:00.6463{n:02} {n:5} foo.cc:12] retrying", False, set()),
        ("2026-01-05 10:00:00,123 - 40{n} - WARNING - retrying", False, set()),
        ("Jan  5 10:00:{n:02} w{n} app[40{n}]: retrying", False, {"w3", "w14"}),
        ("MPICH ERROR [Rank {n}] [x30c0s{n}b0] - retry", True, {"x30c0s3b0", "x30c0s14b0"}),
        ("x{n}.example.org {n}: retrying", True, {"x3.example.org", "x14.example.org"}),
        ("[rank{n}]: UserWarning: deprecated", True, set()),
        ("[default{n}]:[rank{n}]:[W105 10:00:00.1 Group.cpp:12] late", True, set()),
        ("[rank:{n}] late", True, set()),
        ("proc{n}: late", True, set()),
        ("local rank 1{n}, rank {n}: late", True, set()),
        ("HDF5-DIAG: Error detected in HDF5 (1.12.2) MPI-process {n}:", True, set()),
        ("python3: MPI task {n} is late", True, set()),
        ("mlx5_0: port {n} is down", False, set()),
        ("solver2.f90:12: [util.c:7] late on rank{n}", True, set()),
    ],
)  # fmt: skip
def test_fields_inside_a_message(line, names_ranks, hosts):
    (message,) = fold("".join(line.format(n=n) + "\n" for n in (3, 14))).messages
    assert (message.count, set(message.hosts)) == (2, hosts)
    assert message.by_rank == ({3: 1, 14: 1} if names_ranks else {})


@pytest.mark.parametrize(
    "line",
    [
        "step {n} residual 1e-5",
        "  {n}  0.5  1.25",
        "wrote file{n}",
        "iter{n}: converged",
        "[{n}] converged",
        "-" * 40,
        "10:00:00 {n} converged",
        "W0105 10:00:00.1 40 a.cc:{n}] done",
    ],
)
def test_ordinary_output_is_not_folded(line):
    assert counted("".join(f"[0] {line.format(n=n)}\n" for n in range(500))) == []


@pytest.mark.parametrize("word", ["step", "RK4", "level2", "solver.f90"])
def test_a_word_and_a_number_are_no_label(word):
    assert counted("".join(f"{word} {n}: converged\n" for n in range(50))) == []


def test_one_odd_line_among_many_of_its_shape_is_told_apart():
    text = "[1] lost 4 packets\n" * 200 + "[2] lost 5 packets\n" * 2 + "[3] lost 4 packets\n"
    assert counted(text) == [("lost 4 packets", 201, {1: 200, 3: 1}), ("lost 5 packets", 2, {2: 2})]


def test_a_message_that_begins_like_another_stays_itself():
    text = "failed with code 25\n" * 5 + "failed with code 250\n" * 4 + "failed with code 30\n" * 3
    assert [count for _, count, _ in counted(text)] == [5, 4, 3]


def test_the_sizes_in_a_known_message_do_not_split_it():
    text = "".join(f"[vm:12] Read -1, expected {size}, errno = 1\n" for size in (8, 4000, 65536))
    assert [count for _, count, _ in counted(text)] == [3]


def test_an_index_or_a_pid_in_brackets_is_no_tear():
    text = "[0] a[1] = 5 in app[4711] now\n[1] a[1] = 5 in app[4711] now\n"
    assert counted(text) == [("a[1] = 5 in app[4711] now", 2, {0: 1, 1: 1})]


@given(st.sampled_from(LABELS[2:5]), st.randoms(use_true_random=False), st.integers(8, 300))
def test_lines_that_labelled_ranks_tear_are_mended(label, chance, block):
    left, text = dict.fromkeys(range(4), (WARNING + "\n") * 3), ""
    while left:
        rank = chance.choice(sorted(left))
        cut = min(chance.randint(1, 40), left[rank].index("\n") + 1)
        cut += left[rank][cut : cut + 1] == "\n"
        text += label.format(rank=rank) + left[rank][:cut]
        left[rank] = left[rank][cut:]
        left = {rank: rest for rank, rest in left.items() if rest}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "BLOCK", block)
        (message,) = fold(text, 7).messages
    assert (message.example, message.by_rank) == (WARNING, dict.fromkeys(range(4), 3))


def test_lines_that_unlabelled_ranks_tear_are_counted():
    line = "[node1:77] " + WARNING
    text = f"{line}\n" * 9 + f"{line}{line}\n\n" * 3 + f"{line[:23]}{line}\n{line[23:]}\n" * 2
    assert counted(text) == [(line, 9 + 6 + 4, {})]


@given(st.lists(st.binary(max_size=9) | st.sampled_from([b"\n", b"[1] ", b"[1,0]<stderr>:", b"3: ", b"rank 4", b"\x1b["])))  # fmt: skip
def test_any_bytes_fold_and_their_cutting_does_not_matter(pieces):
    data = b"".join(pieces) * 3
    assert fold(data, 1) == fold(data)
    assert fold(data).size == len(data)


def test_a_flood_is_counted_exactly_after_more_messages_than_fit(monkeypatch):
    monkeypatch.setattr(dedup, "MOST_MESSAGES", 100)
    ranks = random.Random(0).choices(range(2000), k=20_000)
    text = "".join(f"step {n}\n" for n in range(40_000))
    text += "".join(f"[{rank}] {WARNING}\n[0] energy {n}\n" for n, rank in enumerate(ranks))
    assert counted(text) == [(WARNING, len(ranks), Counter(ranks))]


def test_a_huge_line_is_not_kept():
    blocks = lines.BlockBuffer()
    ready = [blocks.add(b"x" * lines.BLOCK) for _ in range(20)]
    assert len(b"".join(ready) + blocks.rest()) == lines.LONGEST_LINE
    assert counted(b"x" * 3_000_000 + b"\nbad \xff byte\n" * 2)[0][:2] == ("bad � byte", 2)


def test_only_repeats_with_words_are_held_back():
    text = b"".join(b"[%d] \x1b[1mfull\r\n----\nstep %d\n" % (n, n) for n in range(50))
    shown, named = RepeatFilter().filter(text)
    assert [shown.count(each) for each in (b"\x1b[1mfull\r\n", b"----", b"step")] == [SHOWN, 50, 50]
    assert named == ["full"]
