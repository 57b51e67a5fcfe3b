from types import SimpleNamespace

from mpiwhy.analysis.failures import find_failures
from mpiwhy.analysis.hangs import Hang
from mpiwhy.model.run import Timestamps


def test_the_work_for_an_early_finalize_grows_only_with_the_number_of_ranks():
    hashed = []

    class Rank:
        job, gone_at, waiting_since = None, None, 1.0

        def __init__(self, call):
            self.timestamps = Timestamps()
            self.latest = SimpleNamespace(status=SimpleNamespace(call=call, exit_signal=None))

        def __hash__(self):
            hashed.append(self)
            return id(self)

    ranks = [Rank("MPI_Recv"), *(Rank("MPI_Finalize") for _ in range(499))]
    hang = Hang(jobs=[], waiting=ranks, gone=[], began=1.0, until=9.0)
    (failure,) = find_failures(SimpleNamespace(jobs=[]), [hang])
    assert (failure.others, failure.with_it) == (ranks[:1], ranks[1:])
    assert len(hashed) < 10 * len(ranks)
