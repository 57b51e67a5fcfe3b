"""How often the agent looks: often after a launch, and less as the run grows."""


def _between(low: float, value: float, high: float) -> float:
    return max(low, min(value, high))


def peek_interval(age_s: float, is_between_runs: bool = False) -> float:
    """Between two looks at the records; `age_s` counts from the arrival of the newest rank."""
    return _between(0.05 if is_between_runs else 0.01, age_s / 20, 0.4)


def sample_interval(age_s: float, last_cost_s: float, is_eager: bool = False) -> float:
    """Between two readings of /proc, which may take a fiftieth of a CPU at the start.
    An eager agent is about to act on what it reads."""
    if is_eager:
        return max(
            _between(0.04, age_s / 20, 0.5), min((10 if age_s < 1 else 25) * last_cost_s, 1.9)
        )
    return _between(max(0.06, min(50 * last_cost_s, 1.9)), age_s / 4, 1.9)


def keep_interval(age_s: float, run_s: float, sample_bytes: int) -> float:
    """Between two samples that are stored. A file grows with the logarithm of time, by about a
    megabyte for each factor of e, even if launches keep coming."""
    return max(age_s / 20, run_s * sample_bytes / 1e6 if run_s > 60 else 0.0)
