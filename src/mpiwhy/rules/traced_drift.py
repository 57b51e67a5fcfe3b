from mpiwhy.analysis.thresholds import FEWEST_EXCERPT_TURNS as FEWEST_TURNS_IN_AN_EXCERPT
from mpiwhy.rules.registry import judge_trace as drift_in

__all__ = ["FEWEST_TURNS_IN_AN_EXCERPT", "drift_in"]
