from mpiwhy.rules.registry import alternatives as alternatives
