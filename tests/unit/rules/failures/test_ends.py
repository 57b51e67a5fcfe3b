"""Stored jobs that failed, each changed in one fact that must change the answer."""

import signal

import pytest

from mpiwhy.recording import records
from mpiwhy.redaction.recording import redact
from tests.support.judging import judged, stored


def problems(recording):
    findings = judged(recording)[0]["findings"]
    return [(each["rule"], each["cause"]) for each in findings if each["severity"] == "problem"]


def without_messages(name, tmp_path):
    recording = stored(name, tmp_path)
    for stream in recording.streams:
        stream.all(records.KnownMessage).clear()
    return recording


def interrupt(recording, number, sender=""):
    (end,) = recording.all(records.RunEnd)
    end.interrupted_at, end.interruption, end.interrupted_by = end.at - 0.9, number, sender
    return recording


def test_a_launch_that_fails_with_no_known_message_gets_no_cause(tmp_path):
    assert problems(without_messages("too-few-slots", tmp_path)) == [("launch-failed", None)]


def test_ranks_may_have_run_unseen_under_a_launcher_that_lived_long(tmp_path):
    recording = without_messages("too-few-slots", tmp_path)
    for record in (*recording.all(records.RunEnd), *recording.all(records.Gone)):
        record.at += 600
    assert problems(recording) == []


def test_a_message_about_the_launch_means_nothing_once_the_ranks_have_started(tmp_path):
    recording = stored("one-rank-per-core", tmp_path)
    for message in stored("too-few-slots", tmp_path).all(records.KnownMessage):
        recording.streams[0].add(message)
    assert problems(recording) == []


def test_ctrl_c_is_no_finding_although_slurm_calls_it_a_cancellation(tmp_path):
    assert problems(interrupt(stored("cancelled", tmp_path), signal.SIGINT)) == []


def test_a_stop_by_mpiwhy_is_no_kill(tmp_path):
    recording = stored("cancelled", tmp_path)
    home = next(stream for stream in recording.streams if stream.all(records.Run))
    home.add(records.Stop(home.all(records.Run)[0].at + 0.5, "timeout"))
    assert problems(recording) == []


@pytest.mark.parametrize(("sender", "cause"), [("timeout", "time-limit"), ("bash", "cancelled")])
def test_without_a_message_the_sender_of_the_signal_tells(sender, cause, tmp_path):
    recording = interrupt(without_messages("cancelled", tmp_path), signal.SIGTERM, sender)
    assert problems(recording) == [("job-killed", cause)]


def test_the_cancellation_that_follows_an_abort_is_its_echo(tmp_path):
    recording = stored("abort", tmp_path)
    for message in stored("cancelled", tmp_path).all(records.KnownMessage):
        recording.streams[0].add(message)
    assert problems(recording) == [("failed-rank", "abort")]


def test_redaction_reaches_the_messages(tmp_path):
    recording = stored("too-few-slots", tmp_path)
    (message,) = recording.all(records.KnownMessage)
    message.line, message.hosts = "lost gpu7 at /home/ada/run", ["gpu7"]
    (redacted,) = redact(recording).all(records.KnownMessage)
    assert "gpu7" not in repr(redacted)
    assert "ada" not in repr(redacted)
    assert (redacted.key, redacted.fields) == (message.key, message.fields)


def test_a_fortran_rank_that_was_left_waiting_is_shown_at_its_own_line(tmp_path):
    (finding,) = judged(stored("fortran-stop", tmp_path))[0]["findings"]
    (group,) = finding["groups"]
    assert group["frames"][0].endswith("gives_up.f90:12")


def test_the_programs_error_is_quoted_although_open_mpi_lost_its_own_message(tmp_path):
    recording = stored("complains-and-aborts", tmp_path)
    for message in recording.all(records.KnownMessage):
        message.key, message.role, message.ranks = "lost-message", "hint", []
    assert "printed: Cannot write file" in " ".join(judged(recording)[1].split())


def killed_in_silence(tmp_path, status):
    recording = without_messages("error-in-a-call", tmp_path)
    for each in recording.all(records.Status):
        each.exit_status, each.exit_signal = None, signal.SIGKILL
    recording.all(records.RunEnd)[0].exit_code = status
    return recording


@pytest.mark.parametrize("crash", [signal.SIGKILL, signal.SIGSEGV])
def test_mpichs_exit_status_names_an_error_whose_message_was_lost(crash, tmp_path):
    recording = killed_in_silence(tmp_path, 6)
    for each in recording.all(records.Status):
        each.exit_signal = crash if each.call == "MPI_Send" else each.exit_signal
    (finding,) = judged(recording)[0]["findings"]
    assert finding["summary"] == "rank 1 was ended by an error in MPI_Send"
    assert finding["evidence"]["error_class"] == "MPI_ERR_RANK"


@pytest.mark.parametrize(("number", "status"), [(9, 9), (9, 137), (11, 11), (11, 139), (6, 15)])
def test_a_status_that_a_signal_explains_is_no_such_error(number, status, tmp_path):
    recording = killed_in_silence(tmp_path, status)
    for each in recording.all(records.Status):
        each.exit_signal = number if each.call == "MPI_Send" else each.exit_signal
    assert problems(recording) == [("failed-rank", "signal")]


def test_a_rank_that_reported_an_error_is_named_though_it_outlived_its_launcher(tmp_path):
    recording = stored("error-in-a-call", tmp_path)
    for stream in recording.streams:
        stream.all(records.Gone).clear()
    for each in recording.all(records.Status):
        each.exit_status = each.exit_signal = None
    (finding,) = judged(recording)[0]["findings"]
    assert (finding["cause"], finding["culprits"]) == ("abort", [1])


def test_a_rank_is_shown_by_its_main_thread_and_not_by_its_listener(tmp_path):
    group = judged(stored("asleep-beside-a-listener", tmp_path))[0]["findings"][0]["groups"][0]
    assert (group["where"][0]["ranks"], group["state"]) == ([1], "outside MPI")
    assert group["frames"][0].startswith("wait_for_the_mesh at ")
