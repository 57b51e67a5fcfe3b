"""The agents of other nodes: one on each, gone with the job, and never in its way."""

import json
import os
import re
import shlex
import shutil

import pytest

from mpiwhy.probe import LIBRARY
from mpiwhy.recording import records
from mpiwhy.recording.reader import read_directories
from tests.support import labs
from tests.support.jobs import MPIWHY, environment, execute, observe, offline, stack_named

LIST_AGENTS = "grep -lE 'mpiwhy-agen[t]' /proc/[0-9]*/cmdline | cut -d/ -f3"


@pytest.fixture
def stack():
    return stack_named("mpich-5.0")


def in_lab(lab, stack, script, shared, limit_s=120):
    """Runs a shell script with `mpiwhy` and the stack's programs on its path, in the shared folder."""
    for name in re.findall(r"\./(\w+)", script):
        shutil.copy(stack.build(name), shared)
    (shared / "script").write_text(f'mpiwhy() {{ {shlex.quote(MPIWHY)} "$@"; }}\n{script}')
    done = execute([*lab, "bash", "script"], cwd=shared, env=environment(stack), limit_s=limit_s)
    print(done.stderr.decode())
    return done


def result_in(shared):
    return json.loads((shared / "result.json").read_text())


def programs_by_agent(shared):
    streams = read_directories([str(shared / "r")]).streams
    streams.sort(key=lambda stream: stream.all(records.Node)[0].wall_clock)
    return [[os.path.basename(p.argv[0]) for p in each.all(records.Process)] for each in streams]


def until(condition):
    return f"timeout 30 bash -c {shlex.quote(f'until {condition}; do sleep 0.1; done')}"


def test_an_agent_has_nothing_of_the_ranks_and_leaves_with_them(stack, shared):
    inspect = (
        f"agents=$({LIST_AGENTS}); echo agents $(echo $agents | wc -w);"
        "grep -c libmpiwhy /proc/$agents/maps; grep Cpus_allowed_list /proc/$agents/status;"
        "readlink /proc/$agents/fd/[012] | sort -u; ls /dev/shm | grep -c mpiwhy"
    )
    script = f"""
        mpiwhy --out r mpiexec -hosts node2 -bind-to core -n 4 sh -c 'until [ -e go ]; do sleep 0.1; done' &
        {until("ls r/*.node2.*.node 2>/dev/null >&2")}
        ssh node2 {shlex.quote(inspect)}
        touch go; wait
        ssh node2 {shlex.quote(until(f'[ -z "$({LIST_AGENTS})" ]'))} && ls r | wc -l
    """
    lines = in_lab(labs.cluster(2), stack, script, shared).stdout.decode().splitlines()
    assert lines == ["agents 1", "0", "Cpus_allowed_list:\t0-1", "/dev/null", "0", "2"]


def test_a_standby_takes_over_from_an_agent_that_is_killed(stack, shared):
    step = "srun --mpi=pmi2 --overlap -w node2 -N1 -n1"
    (shared / "steps").write_text(f"""
        {step} sh -c 'until [ -e killed ]; do sleep 0.1; done' &
        {until("ls r/*.node2.*.node 2>/dev/null")}
        {step} sh -c 'touch second; until [ -e killed ]; do sleep 0.1; done; ./chatty 500 200000; true' &
        {until("ls second 2>/dev/null")}; sleep 0.5
        ssh node2 {shlex.quote(f"agents=$({LIST_AGENTS}); echo agents $(echo $agents | wc -w); kill -9 $agents")}
        touch killed; wait
    """)
    script = (
        ": ./chatty; salloc -Q -w node2 -n2 " + f"{MPIWHY} --out r --json result.json bash steps"
    )
    assert b"agents 1\n" in in_lab(labs.slurm(), stack, script, shared).stdout
    first, second = result_in(shared)["jobs"]
    assert (first["ranks"], second["ranks"], second["library"]["name"]) == (1, 1, "mpich")
    assert None not in second["phases_s"].values()
    assert programs_by_agent(shared) == [[], ["sh", "sh"], ["sh", "chatty"]]


@pytest.mark.full
def test_a_node_that_is_lost_leaves_all_that_was_seen(stack, shared):
    script = f"""
        mpiwhy --out r --json result.json mpiexec -hosts node2 -n 5 ./chatty 20000 20000 &
        {until("ls r/*.node2.*.latest 2>/dev/null >&2")}; sleep 2
        ssh node2 {shlex.quote(f"kill -9 $({LIST_AGENTS}); kill -9 $(pgrep -P $(pgrep hydra_pmi_proxy))")}
        wait
    """
    in_lab(labs.cluster(2), stack, script, shared)
    result = result_in(shared)
    assert result["findings"][0]["rule"] == "busy-wait"
    assert [gap["what"].split()[:2] for gap in result["not_observed"]] == [["node2", "after"]]


@pytest.mark.full
def test_recordings_that_are_gathered_by_hand(stack, shared):
    script = """
        mpiwhy --out /tmp/local --json first.json mpiexec -hosts node1,node2,node3 -ppn 1 -n 3 ./hello
        for node in node1 node2 node3; do ssh $node cp -r /tmp/local $PWD/$node; done
        mpiwhy report --json result.json node1 node2 node3
        mpiwhy report --json part.json node2 node3
    """
    assert in_lab(labs.cluster(), stack, script, shared).returncode == 0
    (gap,) = json.loads((shared / "first.json").read_text())["not_observed"]
    assert gap["what"] == "node[2-3] (ranks 1-2)"
    assert "not shared" in gap["cause"]
    assert "mpiwhy report DIR" in gap["remedy"]
    whole = result_in(shared)
    assert (whole["not_observed"], whole["jobs"][0]["hosts"]) == ([], ["node1", "node2", "node3"])
    assert json.loads((shared / "part.json").read_text())["jobs"][0]["ranks_observed"] == 2


@pytest.mark.parametrize("name", ["openmpi-4.1", pytest.param("mpich-5.0", marks=pytest.mark.full)])
def test_a_node_that_lacks_mpiwhy_still_runs_its_ranks(name, shared):
    stack = stack_named(name)
    hosts = "-H" if stack.library == "openmpi" else "-hosts"
    script = f"""
        ssh node3 mount -t tmpfs none $(dirname {LIBRARY})
        mpiwhy --json result.json {stack.launcher} {hosts} node2,node3 -n 2 ./hello
    """
    assert in_lab(labs.cluster(), stack, script, shared).returncode == 0
    (gap,) = result_in(shared)["not_observed"]
    assert gap["what"] == "node3 (rank 1)"
    assert "not installed there" in gap["cause"]


@pytest.mark.full
def test_storage_that_hangs_holds_up_no_rank(stack, shared):
    script = """
        truncate -s 16M disk; mkfs.ext4 -q disk; mkdir slow
        ssh node2 "mount -o loop $PWD/disk $PWD/slow && fsfreeze -f $PWD/slow" || exit 77
        timeout 60 MPIWHY --out slow/r mpiexec -hosts node2 -n 2 ./chatty 100 200000; status=$?
        ssh node2 fsfreeze -u $PWD/slow; exit $status
    """.replace("MPIWHY", MPIWHY)
    done = in_lab(labs.cluster(2), stack, script, shared)
    assert (done.returncode, done.stdout[:4]) == (0, b"loop")


@pytest.mark.full
def test_mpiwhy_as_a_line_of_a_batch_script(stack, shared):
    line = f"{MPIWHY} --json result.json srun --mpi=pmi2 ./hello"
    script = f"sbatch -Q -W -N2 --export=NONE -o log --wrap {shlex.quote(line)}"
    assert in_lab(labs.slurm(), stack, script, shared).returncode == 0
    result = result_in(shared)
    assert (result["not_observed"], result["jobs"][0]["hosts"]) == ([], ["node2", "node3"])
    assert result["jobs"][0]["launcher"] == {"name": "srun", "version": "22.05.8"}
    assert "mpiwhy: no problem found" in (shared / "log").read_text()


def test_mpiwhy_in_front_of_sbatch_says_where_it_belongs(stack, shared):
    done = in_lab(labs.slurm(), stack, "mpiwhy sbatch -o /dev/null --wrap true", shared)
    assert (done.returncode, done.stdout[:9]) == (0, b"Submitted")
    assert b"Put mpiwhy inside the script" in b" ".join(done.stderr.split())


def test_launches_in_turn_on_other_nodes_are_told_apart(stack, shared):
    line = "sh -c 'for n in 2 3 2; do mpiexec -hosts node2,node3 -n $n ./hello; done'"
    seen = observe(stack, line, shared, lab=labs.cluster())
    assert [(job["ranks_observed"], job["argv"][-2]) for job in seen.result["jobs"]] == [
        (2, "2"),
        (3, "3"),
        (2, "2"),
    ]
    assert seen.result["not_observed"] == []


def test_a_launch_in_another_network_namespace_of_this_node(stack, shared):
    labs.cluster()
    # Its launcher cannot call this agent, and so must last until the agent looks.
    job = ["mpiexec", "-n", "2", "./chatty", "1000", "200000"]
    seen = observe(stack, [*offline([]), *job], shared)
    assert (seen.job["ranks_observed"], seen.result["not_observed"]) == (2, [])


@pytest.mark.full
def test_128_ranks_on_one_node_are_seen_whole(tmp_path):
    seen = observe(
        stack_named("openmpi-4.1"), "mpiexec.openmpi --oversubscribe -n 128 ./chatty 5 10", tmp_path
    )
    assert (seen.job["ranks_observed"], seen.result["not_observed"], seen.problems) == (128, [], [])
    assert len(seen.records(records.Final)) == 128


@pytest.mark.full
def test_two_steps_under_cgroup_tracking(stack, shared):
    """Slurm kills the first step's agent with that step, while the second step runs on."""
    step = "srun --mpi=pmi2 --overlap -n1"
    (shared / "steps").write_text(f"""
        {step} sh -c 'until [ -e second ]; do sleep 0.3; done; sleep 8' & first=$!
        until ls r/*.node 2>/dev/null; do sleep 0.3; done
        {step} sh -c 'touch second; until [ -e done ]; do sleep 0.3; done; sleep 8; exec ./hello' &
        wait $first; touch done; wait
    """)
    # Without its own network namespace mpiwhy would itself be this node's agent.
    (shared / "observed").write_text("exec nsenter --net=/proc/1/ns/net bash steps")
    script = (
        f": ./hello; salloc -Q -n2 unshare --net {MPIWHY} --out r --json result.json bash observed"
    )
    in_lab(labs.slurm(big=True), stack, script, shared, limit_s=400)
    first, second = result_in(shared)["jobs"]
    assert (first["ranks"], second["library"]["name"]) == (1, "mpich")
    assert second["phases_s"]["finalize"] is not None
    assert programs_by_agent(shared) == [[], ["sh", "sh"], ["sh", "hello"]]
