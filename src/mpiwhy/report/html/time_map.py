"""The map of ranks by time, as shapes."""

from itertools import groupby

from mpiwhy.results.time_map import PARTS, MapRow, TimeMap

MOST_BANDS = 32
STEPS = 96
HEIGHT = 40  # of a row, in the units of its paths


def _outline(heights: list[int]) -> str:
    path, before = f"M0 {HEIGHT}", 0
    for height, alike in groupby(heights):
        path += f"v{before - height}h{len(list(alike))}"
        before = height
    return f"{path}V{HEIGHT}z"


def layers(row: MapRow) -> list[tuple[str, str]]:
    """Each part with its SVG path. All rise from the floor, so the tallest comes first."""
    found, below = [], [0] * len(row.steps)
    sums, totals = [0.0] * len(row.steps), [sum(step.values()) or 1.0 for step in row.steps]
    for part in PARTS:
        sums = [so_far + step[part] for so_far, step in zip(sums, row.steps, strict=True)]
        heights = [round(HEIGHT * so_far / all_) for so_far, all_ in zip(sums, totals, strict=True)]
        if heights != below:
            found.append((part, _outline(heights)))
        below = heights
    return found[::-1]


def parts_drawn(each: TimeMap) -> list[str]:
    """A part that is a sliver everywhere needs no place in the legend."""
    steps = [step for row in each.rows for step in row.steps]
    return [part for part in PARTS if any(step[part] * HEIGHT >= 1 / 2 for step in steps)]
