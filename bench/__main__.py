"""`make bench`, or `make bench ARGS="hello latency"`. Run nothing else meanwhile."""

import os
import sys
import time
import traceback

from bench import account, cures, live_cure, logs, overhead, scale, suite, summary
from tests.live.test_mpi4py_suite import download_suite
from tests.support.jobs import offline

BENCHMARKS = {
    each.__name__: each
    for each in (
        overhead.latency,
        overhead.lammps,
        account.efficiency,
        account.costs,
        overhead.hello,
        overhead.guard,
        overhead.always_on,
        overhead.steady_state,
        overhead.thread_starts,
        suite.suite,
        cures.cures,
        live_cure.live_cure,
        live_cure.cured_suite,
        scale.large_report,
        scale.large_deadlock,
        scale.faulty_threads_report,
        scale.large_page,
        scale.many_threads,
        scale.day_long_file,
        logs.large_log,
        summary.site_summary,
    )
}

if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
    sys.exit(f"No benchmark is named {unknown.pop()}. There are: {', '.join(BENCHMARKS)}")
if not os.environ.get("BENCH_IS_OFFLINE"):  # once for all, so that setting it up is never timed
    if "cured_suite" in (sys.argv[1:] or BENCHMARKS):
        download_suite()  # while there is still a network
    command = offline([sys.executable, "-u", "-m", "bench", *sys.argv[1:]])
    os.execvpe(command[0], command, {**os.environ, "BENCH_IS_OFFLINE": "1"})
failed = []
for name in sys.argv[1:] or BENCHMARKS:
    print(f"\n## {name}\n")
    began = time.monotonic()
    try:
        BENCHMARKS[name]()
    except Exception:  # the others still run
        traceback.print_exc()
        failed.append(name)
    print(f"\n({time.monotonic() - began:.0f} s)")
sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)
