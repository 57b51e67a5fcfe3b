"""A machine on which jobs take made-up times, for searches that run no job."""

import math
import random
from dataclasses import dataclass, field, replace
from pathlib import Path

from mpiwhy.experiments.fix.candidates import Candidate, Line
from mpiwhy.experiments.fix.conclusion import conclude
from mpiwhy.experiments.fix.search import Search
from mpiwhy.experiments.runner import Outcome
from mpiwhy.report.terminal.progress_bar import Progress
from tests.support.simulated_runs import job_result, problem, run_result

# Each gives the factor for a run, from a generator and the number of runs before it.
NOISES = {
    "none": lambda rng, run: 1.0,
    "log-normal": lambda rng, run: rng.lognormvariate(0, 0.1),
    "heavy tails": lambda rng, run: rng.paretovariate(2) ** 0.3 * (1 + 2 * (rng.random() < 0.05)),
    "two modes": lambda rng, run: rng.choice((1.0, 1.2)) * rng.lognormvariate(0, 0.01),
    "warming up": lambda rng, run: 0.97**run * rng.lognormvariate(0, 0.005),
    "slowing down": lambda rng, run: 1.02**run * rng.lognormvariate(0, 0.005),
    "waves": lambda rng, run: (1 + 0.2 * math.cos(run / 3)) * rng.lognormvariate(0, 0.01),
}


@dataclass
class Job:
    seconds: float
    faults: dict = field(default_factory=dict)  # for each rule, the names of the jobs to try
    status: int = 0
    ranks: int = 4
    safety: str = "safe"
    bare_seconds: float | None = None
    bare_status: int | None = None


class SimulatedMachine:
    """A job is started by its name. The one named `cure` stands for `--cure`."""

    def __init__(self, jobs, noise, rng, interrupt_at):
        self.jobs, self.noise, self.rng, self.interrupt_at = jobs, NOISES[noise], rng, interrupt_at
        self.clock, self.runs = 0.0, []

    def now(self):
        return self.clock

    def _run(self, line, seconds, status, limit_s):
        if len(self.runs) == self.interrupt_at:
            raise KeyboardInterrupt
        seconds *= self.noise(self.rng, len(self.runs))
        if limit_s and seconds > limit_s:
            seconds, status = limit_s, None
        self.runs.append(line.argv[0])
        self.clock += seconds
        return Outcome(seconds=seconds, status=status, output=Path("run.log"))

    def time(self, line, limit_s):
        job = self.jobs[line.argv[0]]
        status = job.status if job.bare_status is None else job.bare_status
        return self._run(line, job.bare_seconds or job.seconds, status, limit_s)

    def observe(self, line, limit_s):
        job = self.jobs[line.argv[0]]
        run = self._run(line, job.seconds, job.status, limit_s)
        launch = job_result(ranks=job.ranks)
        result = run_result([launch], map(problem, job.faults), line.argv, run.status, run.seconds)
        if run.status is None:
            result.stopped = "timeout"
            return replace(run, result=result), []
        candidates = [
            Candidate(name, problem(rule), Line([name], {}, name == "cure"), self.jobs[name].safety, {f"OMPI_MCA_{rule}": name})
            for rule, names in job.faults.items()
            for name in names
        ]  # fmt: skip
        return replace(run, result=result), candidates


def simulate(jobs, noise="none", seed=0, interrupt_at=None, **options):
    """Searches from the job named `original`. Returns the result and the machine."""
    rng = random.Random(seed)
    machine = SimulatedMachine(jobs, noise, rng, interrupt_at)
    search = Search(["original"], machine, Progress(1, None), order=rng, **options)
    search.run()
    return conclude(search, "runs", ()), machine


def one_fault(original_s=10.0, **candidates):
    return {"original": Job(original_s, {"slow": list(candidates)}), **candidates}
