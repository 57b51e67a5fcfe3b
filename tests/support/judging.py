import io

import msgspec

from mpiwhy.recording.reader import read_directories
from mpiwhy.report.terminal.run import show
from mpiwhy.results.run import diagnose
from tests.support.generated import write_cluster
from tests.support.store_recordings import unpack


def stored(name, tmp_path):
    return read_directories([str(unpack(name, tmp_path / name))])


def read_cluster(tmp_path, nodes, **options):
    options = {"ranks": 2, "threads": 2, "seconds": 20.0, **options}
    return read_directories([str(write_cluster(tmp_path, nodes, **options))])


def judged(recording):
    """The JSON and the terminal report."""
    result = diagnose(recording, None)
    text = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
    show(result, text)
    return msgspec.json.decode(msgspec.json.encode(result)), text.buffer.getvalue().decode()
