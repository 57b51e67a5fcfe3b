"""Which job of one run is which job of another."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence

from mpiwhy.results.metrics import JobTraits

Key = Callable[[JobTraits], Hashable]  # a false key matches nothing

_BY_NAME: tuple[Key, ...] = (
    lambda job: (job.test, job.line, job.program, job.value("ranks")),
    lambda job: job.test and (job.test, job.program, job.value("ranks")),
    lambda job: job.test and (job.test, job.value("ranks")),
    lambda job: job.test,
    lambda job: job.line and (job.line, job.value("ranks")),
)
# Another MPI has another launcher, and arguments often name a temporary file.
_BY_PROGRAM: tuple[Key, ...] = (
    lambda job: (job.program, job.value("ranks")),
    lambda job: (job.program[0], job.value("ranks")),
    lambda job: job.program,
)


def match_jobs(before: Sequence[JobTraits], after: Sequence[JobTraits]) -> dict[int, int]:
    """By position. Jobs that are alike pair off in the order of their starts."""
    if len(before) == len(after) == 1:
        return {0: 0}
    pairs: dict[int, int] = {}
    both_name_tests = all(any(job.test for job in jobs) for jobs in (before, after))
    for key in (*_BY_NAME, *_BY_PROGRAM):
        taken = set(pairs.values())
        waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for at, job in enumerate(after):
            is_another_test = both_name_tests and job.test and key in _BY_PROGRAM
            if at not in taken and key(job) and not is_another_test:
                waiting[key(job)].append(at)
        for at, job in enumerate(before):
            if at not in pairs and (alike := waiting.get(key(job))):
                pairs[at] = alike.popleft()
    return dict(sorted(pairs.items()))
