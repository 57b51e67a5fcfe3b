import os

from mpiwhy.experiments import process
from mpiwhy.experiments.process import RunLog
from mpiwhy.recording.secrets import Secrets


def test_the_word_of_a_hang_is_found_however_it_was_written(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "BLOCK", 64)
    log, told = RunLog(tmp_path / "log"), []
    for piece in (
        b"step\n" * 100,
        b"mpiwhy: the job is left ru",
        b"nning.\n" + b"step\n" * 100,
        b"",
    ):
        os.write(log.descriptor, piece)
        told.append(log.tells_of_a_hang())
    log.close(Secrets({}))
    assert told == [False, False, True, False]
