"""Recordings of clusters that are larger, or runs that are longer, than a test can have."""

from functools import cache

from mpiwhy.agent.agent import keep_interval, sample_interval
from mpiwhy.agent.collectors import memory_pressure, timing
from mpiwhy.phases import Timestamp
from mpiwhy.recording import records
from mpiwhy.recording.writer import Writer
from tests.support.generated_calls import stuck_node
from tests.support.generated_timings import Program, Simulation

RUN_ID = "0" * 23
EPOCH = 1.8e9
START = 1000.0  # of the launcher, on the first node's boot clock
BEGINS_S, ENDS_EARLY_S = 0.5, 0.2  # the run phase, within the life of a rank
STUCK_S = 5.0
FIRST_PID = 5000
PEAK_BYTES, NODE_BYTES = 900 << 20, 256 << 30
BALANCED = Program(steps=16, most_instants=128)  # quick to simulate and to judge


def host_name(number):
    return f"node{number + 1:03}"


def kept_times(seconds, sample_bytes):
    """When the agent, at its own pace, stores a sample."""
    age, kept = 0.1, [0.1]
    while (age := age + sample_interval(age, 0.03)) < seconds:
        if age - kept[-1] >= keep_interval(age, age, sample_bytes):
            kept.append(age)
    return kept


def _rows(local, threads, age, confined):
    """Each rank has a CPU for each thread, or with `confined` only the first of them."""
    first, us = local * threads, int(age * 1e6)
    run_us = us // threads if confined else us
    cpus = str(first) if confined else f"{first}-{first + threads - 1}"
    return [
        records.Row(
            run_us=run_us,
            queue_us=us - run_us + us // 5000,
            slices=us // 4000,
            calls=0 if thread else us // 100,
            watched_ms=us // 1000,
            waiting_ms=0 if thread else us // 20_000,
            cpu=first if confined else first + thread,
            cpus=cpus,
        )
        for thread in range(threads)
    ]


def _sample(age, ranks, threads, confined):
    """All but its time."""
    idle = {
        cpu: int(age * 1000) * (confined and cpu % threads > 0) for cpu in range(ranks * threads)
    }
    rows = {local: _rows(local, threads, age, confined) for local in range(ranks)}
    return idle, dict.fromkeys(idle, 0), age / 100, {}, rows


def _add_rank(writer, boot, local, rank, size, threads, parent, confined):
    settings = {
        "OMPI_COMM_WORLD_RANK": str(rank),
        "OMPI_COMM_WORLD_SIZE": str(size),
        "PMIX_NAMESPACE": "77",
        "OMP_NUM_THREADS": str(threads),
        **{f"OMPI_MCA_site_setting_{n}": "value" for n in range(15)},
    }
    cpus = _rows(local, threads, 0, confined)[0].cpus
    identity = (FIRST_PID + local, boot)
    writer.add(
        records.Process(local, identity, parent, "/app", ["./app"], cpus, None, [], settings, True)
    )
    workers = [records.Lane(boot, "", "/lib/libgomp.so.1", "", False)] * (threads - 1)
    writer.add(records.Lanes(local, [records.Lane(boot, "", "", "", True), *workers]))
    for reached in range(1, 4):
        writer.add(_status(boot, local, size, None, reached))
        writer.add(records.Checkpoint(local, boot + 0.01 * reached, [records.Row()] * threads))


def _status(boot, local, size, seconds, reached=6):
    ends = (seconds - ENDS_EARLY_S, seconds - 0.1, seconds) if seconds else ()
    ages = (0.01, 0.02, BEGINS_S, *ends)
    moments = {name: boot + age for name, age in zip([*Timestamp][:reached], ages, strict=False)}
    return records.Status(local, moments, "/lib/libmpi.so.40", "Open MPI v4.1.4", None, size, False)


def simulate(program, nodes, ranks, seconds):
    return Simulation(program, nodes, ranks, BEGINS_S, seconds - ENDS_EARLY_S)


def _memory_pressure(ranks):
    return records.MemoryPressure(
        processes=list(range(ranks)), is_cgroup=False, limit_bytes=NODE_BYTES, refaults=0
    )


def _add_so_far(writer, timings, seconds):
    """At the agent's pace. Only their size matters, as a later record replaces each of them.
    Returns the age of the last timings."""
    age, last = BEGINS_S + timing.FIRST_S, None
    while age < seconds:
        size = writer.add(records.TimingsSoFar(timings))
        writer.flush()
        last = age
        age += max(timing.GROWTH * (age - BEGINS_S), age * size / timing.BYTES_FOR_EACH_E)
    age = 0.0
    while (age := age + max(memory_pressure.FIRST_S, memory_pressure.GROWTH * age)) < seconds:
        writer.add(_memory_pressure(len(timings)))
    return last


def write_cluster(
    directory,
    nodes,
    ranks=32,
    threads=8,
    seconds=600.0,
    confined=(),
    clock_errors=None,
    killed=False,
    program=BALANCED,
    calls=None,
):
    """One job with `ranks` on each node. `confined` and `clock_errors` are by node number.
    With no `program` nothing is timed, as in version 0.1.0. `calls` is a function of
    generated_calls.py; with it the job has been stuck for `STUCK_S` when its agents are killed."""
    if program and confined:
        slower = {number: threads * program.slow_nodes.get(number, 1) for number in confined}
        program = program._replace(slow_nodes=program.slow_nodes | slower)
    simulation = program and simulate(program, nodes, ranks, seconds)
    sample, ages = cache(_sample), kept_times(seconds, 55 * ranks * threads)
    command = ["mpirun", "-n", str(nodes * ranks), "./app"]
    cpus = ranks * threads
    topology = records.Topology(
        [str(cpu) for cpu in range(cpus)], [f"0-{cpus - 1}"], {0: f"0-{cpus - 1}"}
    )
    for number in range(nodes):
        boot, is_confined = START + 0.2 + 1000 * number, number in confined
        wall = EPOCH + (clock_errors or {}).get(number, 0.0)
        head = records.Node(RUN_ID, host_name(number), "6.1", boot, wall, f"0-{cpus - 1}", topology)
        writer, parent = Writer(str(directory), head), (4000, boot - 0.2)
        starter = "/usr/bin/orted" if number else "/usr/bin/orterun"
        writer.add(records.Ancestor(parent, None, starter, command, head.cpus))
        if not number:
            writer.add(records.Run("0", command, "/", {}, START, 4000, hang_after_s=60.0))
        for local in range(ranks):
            _add_rank(
                writer,
                boot,
                local,
                number * ranks + local,
                nodes * ranks,
                threads,
                parent,
                is_confined,
            )
        last = records.Sample(boot + seconds, *sample(seconds, ranks, threads, is_confined))
        for age in ages:
            writer.add(records.Sample(boot + age, *sample(age, ranks, threads, is_confined)))
            writer.flush()
        if simulation:
            for place in simulation.places():
                writer.add(place)
            timings = simulation.timings(number, boot, wall, seconds, threads, is_confined)
            age = _add_so_far(writer, timings, seconds)
            if (killed or calls) and age:
                timings = simulation.timings(number, boot, wall, age, threads, is_confined)
                writer.add(records.TimingsSoFar(timings))
                writer.flush()
        statuses = []
        if calls:
            size, since = nodes * ranks, boot + seconds - STUCK_S
            statuses = [_status(boot, local, size, None, reached=3) for local in range(ranks)]
            ids = [(FIRST_PID + local, boot) for local in range(ranks)]
            for record in stuck_node(calls, number * ranks, size, statuses, ids, since):
                writer.add(record)
            writer.flush()
        if killed or calls:
            writer.publish([last, *statuses])
            continue
        writer.add(last)
        for local in range(ranks):
            status = _status(boot, local, nodes * ranks, seconds)
            if simulation:
                status.peak_memory_bytes = PEAK_BYTES + 4096 * local
                writer.add(timings[local])
            writer.add(status)
            writer.add(records.Final(local, boot + seconds, last.rows[local]))
        if simulation:
            writer.add(_memory_pressure(ranks))
        writer.add(records.Gone(parent, boot + seconds + 0.05))
        if not number:
            writer.add(records.RunEnd(boot + seconds + 0.05, 0, None))
        writer.add(records.Closed(boot + seconds + 0.05))
        writer.close()
    return directory
