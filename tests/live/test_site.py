"""A whole site: real batch jobs of two users, measured with no change to their scripts."""

import json
import os
import shutil
import stat

import pytest

from tests.support import labs
from tests.support.jobs import (
    MPIWHY,
    environment,
    execute,
    offline,
    require,
    stack_named,
)
from tests.support.site import site

full = pytest.mark.full
HELLO = "#!/bin/sh\nsrun --mpi=pmi2 hello\necho done\n"
STUCK = "#!/bin/bash\nsrun --mpi=pmi2 mismatches wrong_tag"


def job(name, user, options, script, meanwhile=""):
    return f"MEANWHILE='{meanwhile}' job {name} {user} {options} <<'END'\n{script}\nEND\n"


def problems(report):
    return [(f["rule"], f["cause"]) for f in report["findings"] if f["severity"] == "problem"]


@pytest.fixture
def own_site():
    with site() as found:
        yield found


@pytest.fixture(scope="module")
def day():
    """Jobs of both users, and then what each account can do with the results."""
    uneven = "#!/bin/bash\nexport OMP_NUM_THREADS=1 MY_SETTING=private-value\nsrun hostname\n"
    uneven += "echo private-output; mpiexec -n 2 spending uneven 3 private-argument"
    with site() as found:
        found.run(
            job("uneven", "user1", "-N1 -n2 --account=fusion", uneven)
            + job("healthy", "user2", "-N2 --export=PATH", HELLO)
            + job("crash", "user2", "-N2", "#!/bin/sh\nexec srun --mpi=pmi2 -K failing fault")
            + job("serial", "user2", "", "#!/bin/bash\nsrun burn 0.1; burn 0.1")
            + job("out", "user2", "-N2", HELLO.replace("srun", "MPIWHY_OFF=1 srun --export=PATH"))
            + """
            theirs=$top/$(find results -user user1)
            try() { if as "$@" 2>/dev/null >&2; then echo could; else echo "could not"; fi; }
            try user2 ls $top/results >out/list.try
            try user2 cat $theirs >out/read.try
            try user2 sh -c "echo >>$theirs" >out/change.try
            try user2 rm -f $theirs >out/delete.try
            try user2 mv $theirs $theirs.old >out/rename.try
            try staff1 cat $theirs >out/staff-read.try
            try staff1 ls $top/home/user1/.mpiwhy/job-1-* >out/staff-recording.try
            as user2 mpiwhy report --job 1 2>out/another.try || :
            sed 's/"run":"0/"run":"f/' $theirs | as user2 sh -c "umask 27; cat >$top/results/f.digest.json"
            as staff1 mpiwhy summary $top/results --json - >out/staff.summary
            as user1 mpiwhy summary .mpiwhy --json - >out/own.summary
            """
        )
        yield found


def test_an_unchanged_script_is_measured(day):
    report = day.report("uneven")
    assert day.told("uneven", "state") == "COMPLETED 0:0"
    assert [rule for rule, _ in problems(report)] == ["load-imbalance"]
    assert report["not_observed"] == []
    assert report["user"] == "user1"
    batch = {"scheduler": "slurm", "job_id": "1", "account": "fusion", "nodes": 1, "cpus": 2}
    assert report["batch"] == batch | {"array_task": None}
    assert report["command"][:3] == ["mpiexec", "-n", "2"]
    assert "Slurm job 1 (account fusion, 1 node, 2 CPUs), started 2" in day.told("uneven", "text")


def test_all_nodes_are_seen_although_no_variable_is_exported(day):
    report = day.report("healthy")
    assert (report["verdict"], report["jobs"][0]["hosts"]) == ("healthy", ["node2", "node3"])
    assert "mpiwhy" not in day.told("healthy", "out")


def test_a_crash_is_a_failure_with_its_rank(day):
    report = day.report("crash")
    assert (report["verdict"], problems(report)) == ("failed", [("failed-rank", "signal")])
    assert report["findings"][0]["culprits"] == [1]
    assert day.told("crash", "state").startswith("FAILED")


@pytest.mark.parametrize("name", ["serial", "out"])
def test_a_job_without_mpi_or_that_opts_out_leaves_nothing(day, name):
    assert day.told(name, "state") == "COMPLETED 0:0"
    assert (day.report(name), day.left_by(name)) == (None, [])
    assert "You have no recording of job" in day.told(name, "complaint")
    assert len(day.recordings("user2")) == 2


def test_each_job_has_left_one_small_result_by_its_end(day):
    verdicts = {"uneven": "problems", "healthy": "healthy", "crash": "failed"}
    assert {name: [each["verdict"] for each in day.left_by(name)] for name in verdicts} == {
        name: [verdict] for name, verdict in verdicts.items()
    }
    text = json.dumps(day.left_by("uneven"))
    assert ("private" in text, len(text) < 1000, "spending" in text) == (False, True, True)


def test_only_staff_can_read_results_and_nobody_the_recordings(day):
    attempts = ["list", "read", "change", "delete", "rename", "staff-recording"]
    assert {day.told(name, "try") for name in attempts} == {"could not"}
    assert day.told("staff-read", "try") == "could"
    assert "You have no recording of job 1" in day.told("another", "try")
    assert {stat.S_IMODE(each.stat().st_mode) for each in day.recordings("user1")} == {0o700}


def test_the_summary_counts_each_job_and_no_forgery(day):
    staff, own = (json.loads(day.told(name, "summary")) for name in ("staff", "own"))
    assert {user["name"]: user["jobs"] for user in staff["users"]} == {"user1": 1, "user2": 2}
    assert (staff["skipped"], staff["causes"][0]["rule"]) == ({"wrong-owner": 1}, "load-imbalance")
    assert "mpiwhy report --job 1" in staff["causes"][0]["message"]
    (theirs,) = [user for user in staff["users"] if user["name"] == "user1"]
    assert own["total"]["lost_core_hours"] == theirs["lost_core_hours"] > 0


@full
@pytest.mark.parametrize("has_epilog", [True, False])
def test_a_job_that_hangs_until_it_is_cancelled(own_site, has_epilog):
    wait = "" if has_epilog else "timeout 20 sh -c 'until ls results/*.json; do sleep 0.1; done'"
    # The lab's nodes share their CPUs, so a rank on the other's CPU would be a foreign load.
    pinned = "#!/bin/bash\nsrun --mpi=pmi2 sh -c 'exec taskset -c $PMI_RANK mismatches wrong_tag'"
    own_site.run(job("stuck", "user1", "-N2", pinned, "sleep 6; scancel $id") + wait, has_epilog)
    report = own_site.report("stuck")
    assert (report["verdict"], problems(report)) == ("failed", [("stall", "deadlock")])
    (result,) = [json.loads(path.read_text()) for path in own_site.results.iterdir()]
    assert (result["verdict"], result["losses"][0]["cause"]) == ("failed", "deadlock")
    assert own_site.left_by("stuck") == [result] or not has_epilog


@full
def test_the_script_keeps_its_status_output_and_signals(own_site):
    trapping = "#!/bin/bash\ntrap 'echo caught' USR1\nsrun --mpi=pmi2 hello\ntouch ready\n"
    trapping += "sleep 30 & wait; kill $!; ls /proc/$$/fd | xargs; exit 7"
    signal = "until rm home/user1/ready; do sleep 0.1; done; sleep 0.3; scancel -b -s USR1 $id"
    own_site.run(
        job("measured", "user1", "-N2", trapping, signal)
        + "export MPIWHY_OFF=1\n"
        + job("bare", "user1", "-N2", trapping, signal)
    )
    lines = [sorted(own_site.told(name, "out").splitlines()) for name in ("measured", "bare")]
    assert (lines[0], "caught" in lines[0]) == (lines[1], True)
    assert {own_site.told(name, "state") for name in ("measured", "bare")} == {"FAILED 7:0"}
    report = own_site.report("measured")
    assert (report["verdict"], report["exit_code"], own_site.report("bare")) == ("failed", 7, None)


@full
def test_jobs_of_other_shapes(own_site):
    own_site.run(
        job("own", "user1", "-N2", "#!/bin/sh\nmpiwhy srun --mpi=pmi2 hello")
        + job("preload", "user1", "-N2", HELLO.replace("srun", "LD_PRELOAD=libm.so.6 srun"))
        + job(
            "several", "user1", "-N2", HELLO + "mpiexec -n 2 hello\nsrun -N1 -n1 --mpi=pmi2 hello"
        )
        + job("missing", "user1", "-N1", "#!/bin/sh\nmpiexec -n 1 ./absent")
        + job("not-mpi", "user1", "-N1", "#!/bin/sh\nsrun false")
        + job("cancelled", "user1", "-N1", "#!/bin/sh\nsrun sleep 99", "sleep 3; scancel $id")
        + """
        as user1 srun -N2 --mpi=pmi2 hello; keep direct user1 7
        as user1 srun --mpi=pmi2 -N2 -K failing exit || :; keep direct-failure user1 8
        as user1 srun -n1 -c2 sh -c 'mpiexec -launcher fork -hosts localhost -n 2 hello; exit 3' || :
        keep session user1 9
        as user1 sbatch --wait --array=3 -N2 --wrap 'srun --mpi=pmi2 hello'; keep array user1 10_3
        as user1 srun -n1 --cpu-bind=none sbatch -N2 -o child.out --wrap 'srun --mpi=pmi2 hello'
        while [ "$(squeue -h)" ]; do sleep 0.1; done; keep child user1 12
        """
    )
    reports = {
        name: own_site.report(name) for name in ("own", "several", "direct", "array", "child")
    }
    assert {report["verdict"] for report in reports.values()} <= {"healthy"}
    assert [len(each["jobs"]) for each in reports.values()] == [1, 3, 1, 1, 1]
    assert own_site.report("preload")["jobs"][0]["ranks_observed"] == 2
    assert problems(own_site.report("missing")) == [("launch-failed", "program")]
    for name in ("not-mpi", "cancelled"):
        assert (own_site.report(name), own_site.left_by(name)) == (None, [])
    assert problems(own_site.report("direct-failure")) == [("failed-rank", "exit")]
    session = own_site.report("session")
    assert (session["exit_code"], session["jobs"][0]["ranks"]) == (3, 2)
    once = ("own", "preload", "several", "missing", "direct", "direct-failure", "session")
    assert {name: len(own_site.left_by(name)) for name in once} == dict.fromkeys(once, 1)


@full
def test_the_prolog_and_epilog_are_no_ranks_of_the_users_own_run(own_site):
    script = "#!/bin/sh\nsrun --mpi=pmi2 hello\nmpiwhy srun --mpi=pmi2 spending even 2"
    own_site.run(job("both", "user1", "-N1 -n2", script))
    assert "slow-exit" not in [each["rule"] for each in own_site.report("both")["findings"]]
    results = {next(iter(each["programs"])): each for each in own_site.left_by("both")}
    counted_s = results["hello"]["core_s"] + results["spending"]["core_s"]
    assert counted_s <= 2 * results["hello"]["wall_s"]


@full
def test_a_job_that_purges_its_modules_is_still_measured(own_site):
    require(shutil.which("modulecmd"), "Environment Modules")
    load = 'export MODULEPATH=$top/etc/modulefiles; eval "$(modulecmd bash load mpiwhy)"\n'
    script = '#!/bin/bash\neval "$(modulecmd bash purge)"\nmpiexec -n 2 hello'
    unload = 'eval "$(modulecmd bash purge)"; echo "$LD_PRELOAD$MPIWHY_SITE"'
    assert own_site.run(load + job("purge", "user1", "-N1 -n2", script) + unload) == "\n"
    assert [each["verdict"] for each in own_site.left_by("purge")] == ["healthy"]


@full
def test_all_parts_of_a_heterogeneous_job_are_one_run(own_site):
    own_site.run(
        "as user1 srun --mpi=pmi2 -N1 hello : -N1 hello; keep direct user1 1\n"
        + job("batch", "user1", "-N1 : -N1", "#!/bin/sh\nsrun --mpi=pmi2 hello : hello")
    )
    for name in ("direct", "batch"):
        (result,) = own_site.left_by(name)
        assert (result["verdict"], result["hosts"]) == ("healthy", "node[2-3]")
        assert (result["batch"]["nodes"], result["batch"]["cpus"]) == (2, 2)


@full
def test_ranks_that_were_not_seen_get_advice_that_fits_a_site(own_site):
    hide = "[ $SLURM_PROCID = 0 ] || unset LD_PRELOAD; exec hello"
    own_site.run(job("half", "user1", "-N2", f"#!/bin/sh\nsrun --mpi=pmi2 sh -c '{hide}'"))
    report = own_site.report("half")
    (gap,) = report["not_observed"]
    assert (report["verdict"], "ask the site" in gap["remedy"]) == ("unknown", True)


@full
def test_a_suspension_does_not_make_a_job_healthy(own_site):
    script = "#!/bin/sh\nsrun --mpi=pmi2 spending even 6"
    pause = "sleep 2; scontrol suspend $id; sleep 14; scontrol resume $id"
    own_site.run(job("paused", "user1", "-N1 -n2", script, pause))
    assert own_site.told("paused", "state") == "COMPLETED 0:0"
    assert any("suspended" in gap["cause"] for gap in own_site.report("paused")["not_observed"])


FULL = "mount -t tmpfs -o size=4k,mode=3773 tmpfs {0}; head -c 4096 /dev/zero >{0}/filler"
MISSING = "rmdir {0}; ln -s /absent/folder {0}"
FROZEN = (
    "truncate -s 8M disk; mkfs.ext4 -q disk; mount -o loop disk {0}; chmod 3773 {0}; "
    "trap 'fsfreeze -u {0} || :' EXIT; fsfreeze -f {0}"
)


@full
@pytest.mark.parametrize("folder", ["results", "home/user1/.mpiwhy"])
@pytest.mark.parametrize("fault", [FULL, FROZEN, MISSING], ids=["full", "hanging", "missing"])
def test_a_job_runs_as_ever_if_storage_fails(own_site, fault, folder):
    require(fault != FROZEN or os.path.exists("/dev/loop-control"), "loop devices")
    # What hangs in the frozen folder keeps the lab from ending, so that is thawed first.
    thaw = f"fsfreeze -u {folder}\n" if fault == FROZEN else ""
    around = ["sh", "-ec", f'mkdir -p {folder}; {fault.format(folder)}; "$@"', "sh"]
    own_site.run(
        job("measured", "user1", "-N2", HELLO)
        + job("bare", "user1", "-N2 --export=ALL,MPIWHY_OFF=1", HELLO)
        + thaw,
        around=around,
    )
    assert own_site.told("measured", "state") == "COMPLETED 0:0"
    lines = [sorted(own_site.told(name, "out").splitlines()) for name in ("measured", "bare")]
    assert lines[0] == lines[1]
    if folder == "results":
        assert (own_site.report("measured")["verdict"], own_site.left_by("measured")) == (
            "healthy",
            [],
        )
    else:
        assert all(each["verdict"] != "healthy" for each in own_site.left_by("measured"))


@full
def test_old_recordings_of_the_site_go_and_the_users_own_stay(own_site):
    own_site.run(
        job("old", "user1", "-N2", HELLO)
        + job("own", "user1", "-N2", "#!/bin/sh\nmpiwhy srun --mpi=pmi2 hello")
        + "find home/user1/.mpiwhy -exec touch -d '40 days ago' {} +\n"
        + job("new", "user1", "-N2", HELLO)
    )
    own, new = (each.name for each in own_site.recordings("user1"))
    assert (own[:8].isdigit(), new[:6], len(list(own_site.results.iterdir()))) == (
        True,
        "job-3-",
        3,
    )


def loaded_module(tmp_path):
    """A line of bash after which the module is loaded."""
    config = tmp_path / "etc" / "site.toml"
    (tmp_path / "results").mkdir()
    config.parent.mkdir()
    config.write_text(f'results = "{tmp_path}/results"\nrecordings = "{tmp_path}/recordings"\n')
    (tmp_path / "etc" / "mpiwhy").write_bytes(
        execute([MPIWHY, "site", "module", "--config", config]).stdout
    )
    return f'eval "$(MODULEPATH={config.parent} modulecmd bash load mpiwhy)"'


def with_module(tmp_path, stack, line, lab=()):
    require(shutil.which("modulecmd"), "Environment Modules")
    script = f"{loaded_module(tmp_path)}; {line}"
    done = execute(offline([*lab, "bash", "-ec", script]), cwd=tmp_path, env=environment(stack))
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.quick("mpich-5.0")
@pytest.mark.parametrize("name", ["mpich-5.0", "openmpi-4.1", "openmpi-5.0", "intel"])
def test_the_module_measures_each_launch_without_a_scheduler(tmp_path, name):
    stack = stack_named(name)
    launch = f"{stack.launcher} -n 2 {stack.build('hello')}"
    line = (
        f"{stack.launcher} --version; MPIWHY_OFF=1 {launch}; {launch}; mpiwhy report --json r.json"
    )
    with_module(tmp_path, stack, f"export OMPI_MCA_pml=ob1 OMPI_MCA_btl=^ofi,uct; {line}")
    report = json.loads((tmp_path / "r.json").read_text())
    assert (report["verdict"], report["exit_code"], report["batch"]) == ("healthy", 0, None)
    assert report["command"][1:] == launch.split()[1:]
    assert [len(list((tmp_path / each).iterdir())) for each in ("results", "recordings")] == [1, 1]


def test_a_signal_that_the_launcher_handles_does_not_end_its_wait_for_the_result(tmp_path):
    stack = stack_named("mpich-5.0")
    launch = f"mpiexec -n 2 {stack.build('endings')} return 0 >out & pid=$!"
    pester = (
        "until grep -qs sum out; do sleep 0.01; done; while kill -CHLD $pid; do sleep 0.01; done"
    )
    with_module(tmp_path, stack, f"{launch}; {pester}; ls results >left")
    assert (tmp_path / "left").read_text().count(".digest.json") == 1


@pytest.mark.quick("mpich-5.0")
@pytest.mark.parametrize("name", ["mpich-5.0", "mpich-4.3", "intel"])
def test_ranks_do_not_outlive_an_abort_while_the_launcher_waits_for_the_result(tmp_path, name):
    (tmp_path / "aborts.py").write_text(
        "import os, time\nfrom mpi4py.MPI import COMM_WORLD as world\n"
        "world.barrier()\nif world.rank:\n    world.Abort(3)\n"
        "while not any(name.endswith('.json') for name in os.listdir('results')):\n"
        "    time.sleep(0.001)\n"
        "open('outlived', 'w')\n"
    )
    line = "mpiexec -n 2 python aborts.py || ls results >left; mpiwhy report --json r.json"
    with_module(tmp_path, stack_named(name), line)
    assert not (tmp_path / "outlived").exists()
    assert (tmp_path / "left").read_text().count(".digest.json") == 1
    report = json.loads((tmp_path / "r.json").read_text())
    failure = next(each for each in report["findings"] if each["rule"] == "failed-rank")
    assert (failure["cause"], failure["culprits"]) == ("abort", [1])


@full
def test_pools_that_python_starts_before_mpi_are_seen(tmp_path):
    stack = stack_named("mpich-5.0")
    line = f"mpiexec -n 2 python {stack.build('blas.py')}; mpiwhy report --json r.json"
    with_module(tmp_path, stack, line)
    (finding, *_) = json.loads((tmp_path / "r.json").read_text())["findings"]
    assert finding["rule"] == "thread-oversubscription"
    assert "OPENBLAS_NUM_THREADS" in json.dumps(finding["fixes"])


@full
def test_the_agent_leaves_before_its_memory_ends_a_job(tmp_path):
    stack = stack_named("mpich-5.0")
    line = f"OMP_NUM_THREADS=1 mpiexec -n 2 {stack.build('touch_memory')} 2; mpiwhy report --json r.json"
    with_module(tmp_path, stack, line, lab=labs.little_memory("300M"))
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["verdict"] == "unknown"
    assert any("mpiwhy left to make room" in gap["cause"] for gap in report["not_observed"])


@full
def test_where_slurm_kills_what_is_left_of_a_job(own_site):
    """With cgroups, and on a kernel that tells only a process's parent how it ended."""
    own_site.run(
        job("ends", "user1", "-n2", "#!/bin/sh\nsrun --mpi=pmi2 spending even 15\nexit 3")
        + job("stuck", "user1", "-n2", STUCK, "sleep 50; scancel $id")
        + "as user1 srun -n2 --mpi=pmi2 spending even 15; keep direct user1 3",
        is_big=True,
        limit_s=600,
    )
    names = ("ends", "stuck", "direct")
    assert [own_site.report(name)["exit_code"] for name in names] == [3, None, 0]
    assert [len(own_site.left_by(name)) for name in names] == [1, 1, 1]
    assert own_site.left_by("stuck")[0]["verdict"] == "failed"
    assert ("stall", "deadlock") in problems(own_site.report("stuck"))
