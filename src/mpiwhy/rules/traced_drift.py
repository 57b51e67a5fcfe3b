from mpiwhy.rules.cpu.helper_thread_drift import FEWEST_TURNS_IN_AN_EXCERPT
from mpiwhy.rules.registry import judge_trace as drift_in

__all__ = ["FEWEST_TURNS_IN_AN_EXCERPT", "drift_in"]
