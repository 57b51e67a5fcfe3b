"""Launchers, libraries and systems that the labs lack, replayed from their names and variables."""

import json

import pytest

from mpiwhy.cli.main import dispatch
from mpiwhy.libraries.mpi import Software
from mpiwhy.linux.cgroups import Cgroups
from mpiwhy.model.build.run import build_run
from mpiwhy.predict.node import identify_launchers
from mpiwhy.recording import records
from tests.support.judging import judged, stored

MVAPICH2 = Software("mvapich", "2.3.7")
HYDRA = (
    "HYDRA build details:\n    Version:    {}\n"
    + "    CC: gcc\n" * 30
    + "    Configure options: {}"
)


def replayed(name, tmp_path, change, lost_host=None):
    """A stored run whose ranks have other variables."""
    recording = stored(name, tmp_path)
    recording.streams[:] = [
        s for s in recording.streams if s.all(records.Node)[0].host != lost_host
    ]
    for process in recording.all(records.Process):
        process.settings = change(process.settings)
    return recording


def without(*names):
    return lambda settings: {name: settings[name] for name in settings if name not in names}


def test_srun_with_cray_mpich_is_srun(tmp_path):
    def cray(settings):
        apid = f"{settings['SLURM_JOB_ID']}.{settings['SLURM_STEP_ID']}"
        return settings | {"PALS_RANKID": settings["SLURM_PROCID"], "PALS_APID": apid}

    plain = judged(stored("srun-one-cpu", tmp_path))[0]
    result = judged(replayed("srun-one-cpu", tmp_path, cray))[0]
    assert (result["findings"], result["not_observed"]) == (plain["findings"], [])
    assert result["findings"][0]["fixes"][0]["argv"][0] == "srun"


@pytest.mark.parametrize(
    "missing", [("PMI_SIZE",), ("PMI_SIZE", "PMI_RANK")], ids=["no size", "no rank either"]
)
def test_a_lost_node_is_known_from_the_worlds_size(missing, tmp_path):
    whole = build_run(replayed("two-nodes", tmp_path, without(*missing)))
    assert [(job.size, job.is_whole) for job in whole.jobs] == [(2, True)]
    result = judged(replayed("two-nodes", tmp_path, without(*missing), "node3"))[0]
    assert (result["jobs"][0]["ranks"], result["verdict"]) == (2, "unknown")
    assert [gap["what"] for gap in result["not_observed"]] == ["node3 (rank 1)"]


def test_a_lost_node_is_known_from_a_gap_in_the_ranks(tmp_path):
    recording = replayed("two-nodes", tmp_path, without("PMI_SIZE"), "node2")
    for status in recording.all(records.Status):
        status.world_rank = status.world_size = None
    assert [gap["what"] for gap in judged(recording)[0]["not_observed"]] == ["node2 (rank 0)"]


def test_ranks_that_are_each_alone_are_found_without_a_size(tmp_path):
    recording = replayed("wrong-launcher", tmp_path, without("PMI_SIZE", "OMPI_COMM_WORLD_SIZE"))
    assert judged(recording)[0]["findings"][0]["rule"] == "singleton-ranks"


@pytest.mark.parametrize("job", ["job_7", "s5K1KKYAYG5D00"])
@pytest.mark.parametrize("step", ["step_0", "step_batch"])
def test_a_slurm_step_may_ask_for_its_jobs_cpus(job, step, tmp_path):
    groups = {"": "0-15", job: "0-7", f"{job}/{step}": "0-1", f"{job}/{step}/user/task_0": "0"}
    for group, cpus in groups.items():
        (tmp_path / group).mkdir(parents=True, exist_ok=True)
        (tmp_path / group / "cpuset.cpus.effective").write_text(cpus)
    cgroups = Cgroups(f"30 23 0:26 / {tmp_path} rw - cgroup2 cgroup2 rw")
    assert cgroups.enter(f"0::/{job}/{step}/user/task_0\n")[0] == "0-7"


@pytest.mark.parametrize(
    ("limit", "cpus"), [({}, {0, 4, 1, 5}), ({"SLURM_THREADS_PER_CORE": "1"}, {0, 1, 2, 3})]
)
def test_an_allocation_without_a_cpuset_has_as_many_cores_as_slurm_counts(limit, cpus, tmp_path):
    allocation = {"SLURM_JOB_ID": "7", "SLURM_JOB_CPUS_PER_NODE": "4", **limit}
    recording = stored("srun-one-cpu", tmp_path)
    for record in (*recording.all(records.Run), *recording.all(records.Process)):
        record.settings = record.settings | allocation
    for process in recording.all(records.Process):
        process.cpuset = None
    for node in recording.all(records.Node):
        node.cpus = "0-7"
        node.topology = records.Topology(["0,4", "1,5", "2,6", "3,7"], ["0-7"], {0: "0-7"})
    assert build_run(recording).jobs[0].ranks[0].allowed_cpus == cpus


@pytest.mark.parametrize(
    ("hydra", "beside", "software"),
    [
        (("3.2.1", ""), {"mpiname": "", "mpichversion": "MVAPICH2 Version: \t2.3.7"}, MVAPICH2),
        (("3.2.1", "-I/build/mvapich2-2.3.7/src"), {}, MVAPICH2),
        (("3.2.1", "--with-device=ch3:mrail"), {}, Software("mvapich", "2")),
        (
            ("4.3.0", "-I/mvapich"),
            {"mpichversion": "MVAPICH Version: 4.1"},
            Software("mvapich", "4.1"),
        ),
        (
            ("4.3.2", "-I/mvapich"),
            {"mpichversion": "MPICH Version: 4.3.2"},
            Software("mpich", "4.3.2"),
        ),
        (("3.2.1", ""), {}, Software("mpich", "3.2.1")),
    ],
)
def test_mvapichs_hydra_is_told_from_mpichs(hydra, beside, software, tmp_path):
    for name, text in {"mpiexec": HYDRA.format(*hydra), **beside}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{text}'\n")
        (tmp_path / name).chmod(0o755)
    assert identify_launchers(["mpiexec"], {"PATH": str(tmp_path)}) == {"mpiexec": software}


@pytest.mark.parametrize("is_on", [True, False])
def test_a_run_names_the_pinning_of_mvapich2(is_on, tmp_path):
    switch = {} if is_on else {"MV2_ENABLE_AFFINITY": "0"}
    recording = replayed("pinned-during-init", tmp_path, lambda settings: settings | switch)
    for status in recording.all(records.Status):
        status.library_version = "MVAPICH2 Version      :\t2.3.7"
    finding = judged(recording)[0]["findings"][0]
    assert ("MV2_ENABLE_AFFINITY=0" in finding["why"]) == is_on
    assert (finding["fixes"][0]["env"].get("MV2_ENABLE_AFFINITY") == "0") == is_on


def test_a_plan_for_mvapich2_turns_its_pinning_off(tmp_path):
    options = ["--launcher=mvapich2", "--topology=pack:1 numa:1 core:4 pu:1", "--ranks=2"]
    assert dispatch(["plan", *options, f"--json={tmp_path}/plan.json"]) == 0
    plan = json.loads((tmp_path / "plan.json").read_text())
    assert (plan["env"]["MV2_ENABLE_AFFINITY"], "core:2" in plan["argv"]) == ("0", True)
