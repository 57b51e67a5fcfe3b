import os
import re

import pytest

from mpiwhy.libraries.stack_patterns import is_io_code
from mpiwhy.recording.reader import read_directories
from mpiwhy.recording.records import Frame
from mpiwhy.redaction.names import Names, names_in
from mpiwhy.redaction.pseudonyms import Pseudonyms
from mpiwhy.redaction.recording import redact
from mpiwhy.report.formats import FORMATS
from tests.support.generated import write_cluster
from tests.support.jobs import MPIWHY, execute
from tests.support.judging import stored
from tests.support.reports import renamed, result_and_run
from tests.support.store_recordings import STORE, unpack

NAMES = sorted(path.name.removesuffix(".0.gz") for path in STORE.glob("*.0.gz"))
VARIED = ["deadlock", "firewall", "flood", "old-file-entry", "quota-v2", "two-nodes-srun"]
VARIED += ["saved-text"]
PRIVATE = {"node1": "gorgon1", "node2": "gorgon2", "node3": "gorgon3"}
PRIVATE |= {"/project": "/home/alice/top secret"}


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("n1:4,N2:4 [n2:4711] ompi.n1.0", "host1:4,host2:4 [host2:4711] ompi.host1.0"),
        ("srun -n1 -w n[1-2,7] n[1:1-2]@0(2)", "srun -n1 -w host[1-3] host[1-2]@0(2)"),
        ("alice@n2.hpc.example n1.other.example", "user1@host2.domain1 host1.domain2"),
        ("--mail-user=bob@uni.example alice_1.log", "--mail-user=user1@domain1 user2_1.log"),
        ("/home/alice/my runs/app -i in/a.lmp", "/home/user1/path1/app -i path2/path3.lmp"),
        ("-L/work/x:/work/lib ~alice/x ~/x.", "-L/path1/path2:/path1/lib ~user1/path2 ~/path2."),
        ("/usr/lib/x86_64-linux-gnu/libmpi.so.40", "/usr/lib/x86_64-linux-gnu/libmpi.so.40"),
        ("/env/include/c++/12/x /usr/lib/gcc/y", "/path1/include/c++/12/path2 /usr/lib/gcc/path3"),
        ("tcp://10.1.2.3:99 10.1.2.3/8 fe80::1", "tcp://198.18.0.1:99 198.18.0.1/8 2001:db8::2"),
        ("https://git.lab.example/x $HOME/x", "https://path1/path2 $HOME/path2"),
        ("t[4-/home/bob/x] t[in/a.dat]", "t[path1/home/path2/path3] t[path4/path5.dat]"),
        ("a >out/x;(in/y) <in/z", "a >path1/path2;(path3/path4) <path3/path5"),
        ("127.0.0.1 v4.1.4.1 12:30:01 a::b malice", "127.0.0.1 v4.1.4.1 12:30:01 a::b malice"),
    ],
)
def test_pseudonyms(text, redacted):
    names = Names({"n1", "n2.hpc.example"}, {"alice"}, {"app"}, {"/home/alice/my runs/app"})
    assert Pseudonyms(names).in_word(text) == redacted


@pytest.mark.parametrize(
    ("file", "source"),
    [
        ("", "numpy/lib/_npyio_impl.py:1600"),
        ("", "pandas/io/formats/csvs.py:320"),
        ("", "h5py/_hl/dataset.py:999"),
        ("h5py/h5d.cpython-311-x86_64-linux-gnu.so", ""),
        ("h5py.libs/libhdf5-9e18f0c6.so.310.2.0", ""),
    ],
)
def test_the_code_of_io_libraries_is_still_recognised(file, source):
    paths = [each and f"/home/alice/env/site-packages/{each}" for each in (file, source)]
    programs = {os.path.basename(each.partition(":")[0]) for each in paths}
    hidden = map(Pseudonyms(Names(set(), {"alice"}, programs, set())).in_word, paths)
    frame = Frame("write", *hidden, 0)
    assert is_io_code(frame)
    assert not re.search("alice|env", frame.file + frame.source)


@pytest.mark.parametrize(
    "name", [n if n in VARIED else pytest.param(n, marks=pytest.mark.full) for n in NAMES]
)
def test_no_format_has_a_name_and_the_verdict_stays(name, tmp_path):
    def verdict(result):
        findings = [
            (f.rule, f.severity, f.cause, f.culprits, f.cost_s, len(f.fixes))
            for f in result.findings
        ]
        jobs = [(job.connections, job.time_s, job.efficiency) for job in result.jobs]
        return findings, len(result.not_observed), jobs

    recording = renamed(stored(name, tmp_path), PRIVATE)
    result, run = result_and_run(redact(recording))
    assert verdict(result) == verdict(result_and_run(recording)[0])
    for each in FORMATS:
        text = FORMATS[each].write(result, run)
        assert not re.findall(r".{,30}(?:gorgon|alice|secret|\b10\.\d+\.\d+\.\d).{,30}", text)


def test_hosts_that_had_no_rank_are_found_on_the_line(tmp_path):
    recording = renamed(stored("deadlock", tmp_path), {"node2,node3": "bob@castor:2,pollux"})
    names = names_in(recording)
    assert ({"castor", "pollux"} <= names.hosts, "bob" in names.users) == (True, True)


def test_folded_lists_stay_folded(tmp_path):
    write_cluster(tmp_path, 12, ranks=2, threads=2, seconds=20.0, confined={7})
    text = FORMATS["text"].write(*result_and_run(redact(read_directories([str(tmp_path)]))))
    assert "24 ranks on host[01-12]" in text
    assert "on host08, 1 of 12 nodes" in text


def test_the_option_covers_the_json_file_too(tmp_path):
    recording, file = unpack("deadlock", tmp_path / "r"), tmp_path / "r.json"
    done = execute([MPIWHY, "report", "--redact", "--json", file, recording])
    for text in (done.stdout.decode(), file.read_text()):
        assert "host2" in text
        assert not re.search(rf"node\d|/project|{tmp_path}", text)
