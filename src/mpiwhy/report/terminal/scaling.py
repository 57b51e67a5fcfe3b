"""Whether a job scales: the answer in a sentence, the table behind it, and what qualifies it."""

from collections.abc import Iterator

from mpiwhy import wording
from mpiwhy.report.phrases.time import LEAST_SHOWN_SHARE, PARTS
from mpiwhy.report.terminal import widgets
from mpiwhy.report.terminal.widgets import Line, paragraph
from mpiwhy.results.metrics import METRICS
from mpiwhy.results.schemas.scale import Scaling, Size

HEADS = PARTS | {"waiting": "waiting", "queued": "no CPU"}
WIDE_STEP = 2.5  # between two sizes; the limit may lie well inside it
NOTABLE_START = 0.2  # of the run phase, by which the other phases grew
FAST_WORK_GROWTH = 1.5  # times that of the ranks
_KEYS = {
    "strong": "Speed-up is how many times as fast the run phase is as with {first}.",
    "weak": "Speed-up is how many times as much work is done in a second as with {first}.",
}
_KEY = "Efficiency is that over the ideal speed-up; more ranks pay while it is 70% or more."


def _ranks(number: int) -> str:
    return wording.count(number, "rank")


def judged_sizes(scaling: Scaling) -> list[Size]:
    return [size for size in scaling.sizes if size.efficiency is not None]


def _pace(scaling: Scaling, size: Size, other: Size) -> str:
    ratio = size.run_s / other.run_s if other.run_s and size.run_s else 1.0
    if scaling.kind == "weak" or ratio > 1:
        return f"{_ranks(size.ranks)} take {ratio:.2f} times as long as {other.ranks:,}"
    return f"{_ranks(size.ranks)} are {1 / ratio:.1f} times as fast as {other.ranks:,}"


def answer(scaling: Scaling) -> str:
    """A sentence, without its capital and full stop."""
    if not (sizes := judged_sizes(scaling)):
        return f"cannot tell whether it scales: {scaling.withheld}"
    first, at = sizes[0], [size.ranks for size in sizes].index(scaling.pays_up_to or 0)
    best, beyond = sizes[at], sizes[min(at + 1, len(sizes) - 1)]
    low, high = scaling.pays_up_to_range or (0, 0)
    scales = "scales" if low == high else "seems to scale"
    figures = f"{_pace(scaling, beyond, first)} (efficiency {beyond.efficiency:.0%})"
    if scaling.answer == "yes":
        said = f"it {scales} to {_ranks(best.ranks)}, the largest size judged: {figures}"
    elif scaling.answer == "partly":
        said = f"it {scales} to {_ranks(best.ranks)}, and {beyond.ranks:,} do not pay: {figures}"
    else:
        fails = "does not scale" if low == high else "seems not to scale"
        said = f"it {fails} from {first.ranks:,} to {_ranks(beyond.ranks)}: {figures}"
    if not scaling.is_assumed:
        return said
    if scaling.kind == "strong":
        return f"if the problem was the same at each size, {said}"
    otherwise = "if it did not, more ranks gain little or nothing"
    return f"if the problem grew with the ranks, {said}; {otherwise}"


def shown_parts(scaling: Scaling) -> list[str]:
    timed = [(size.time_s, size.run_s) for size in scaling.sizes if size.time_s]
    return [p for p in PARTS if any(s[p] > LEAST_SHOWN_SHARE * run_s for s, run_s in timed)]


def _table(scaling: Scaling) -> list[Line]:
    parts = shown_parts(scaling)
    heads = ["ranks", "run phase", "speed-up", "efficiency", *(HEADS[part] for part in parts), ""]
    rows = [[(head, "bold") for head in heads]]
    for size in scaling.sizes:
        cells = [f"{size.ranks:,}", wording.duration(size.run_s)]
        cells += [f"{size.speedup:.2f}", f"{size.efficiency:.0%}"] if size.speedup else ["-", "-"]
        whole_s = sum((size.time_s or {}).values())
        cells += [
            wording.percent(size.time_s[p] / whole_s) if size.time_s and whole_s else "-"
            for p in parts
        ]
        is_too_many = size.ranks > (scaling.pays_up_to or size.ranks)
        remark, style = ("does not pay", "yellow") if is_too_many else ("", "")
        if size.is_short_of_cpus:
            remark, style = (
                ("pays, though short of CPUs", "") if size.speedup else ("short of CPUs", "dim")
            )
        rows.append([(cell, style) for cell in (*cells, remark)])
    lines = widgets.columns(rows, flush_right=range(len(heads) - 1))
    return [line if line[-1][0].strip() else line[:-1] for line in lines]


def _blame(scaling: Scaling, first: Size, size: Size, part: str) -> str:
    now, lost = (size.time_s or {})[part], (size.lost_s or {})[part]
    ideal = wording.duration(max(0.0, now - lost))
    said = (
        f"At {_ranks(size.ranks)}, the largest loss is {METRICS[f'time_s.{part}'].label}: "
        f"{wording.duration(now)}, where perfect scaling from {first.ranks:,} would give {ideal}."
    )
    if part == "compute" and scaling.kind == "strong":
        said += " The ranks may repeat each other's work, or compete for memory bandwidth."
    return said


def _about_the_kind(scaling: Scaling, first: Size, last: Size) -> Iterator[str]:
    more, growth = last.ranks / first.ranks, scaling.work_growth
    grew = f"With {more:.3g} times the ranks, they worked {growth or 0:.1f} times as long in all."
    if scaling.is_assumed and scaling.kind == "weak":
        yield (
            f"{grew} If the problem was the same at each size, the ranks repeat "
            "each other's work, or compete for memory bandwidth. Then add --scaling strong."
        )
    elif scaling.is_assumed:
        evidence = grew if growth else "The time spent computing does not show the problem's size."
        yield f"{evidence} If the problem grew with the ranks, add --scaling weak."
    elif scaling.kind == "weak" and growth and growth < more / FAST_WORK_GROWTH:
        yield f"{grew} So the problem seems to grow less than the ranks, which flatters the job."
    if scaling.kind == "weak" and growth and growth > FAST_WORK_GROWTH * more:
        yield "If the problem grew faster than the ranks, these figures are too low."


def _remarks(scaling: Scaling) -> Iterator[str]:
    if short := [
        f"{size.ranks:,}" for size in scaling.sizes if size.is_short_of_cpus and not size.speedup
    ]:
        yield (
            f"With {wording.series(short)} {'rank' if short == ['1'] else 'ranks'} the job was "
            "short of CPUs, so that is not judged. Run it where each rank has an idle CPU."
        )
    if not (sizes := judged_sizes(scaling)):
        return
    first, by_ranks = sizes[0], {size.ranks: size for size in sizes}
    last = next(size for size in reversed(sizes) if not size.is_short_of_cpus)
    if scaling.growing_part and scaling.growing_at:
        yield _blame(scaling, first, by_ranks[scaling.growing_at], scaling.growing_part)
    yield from _about_the_kind(scaling, first, last)
    best, (low, high) = by_ranks[scaling.pays_up_to or 0], scaling.pays_up_to_range or (0, 0)
    if low < high:
        repeat = max(3, 2 * best.runs)
        yield f"Noise could put the limit from {low:,} to {_ranks(high)}; try --repeat {repeat}."
    beyond = next((size.ranks for size in sizes if size.ranks > best.ranks), 0)
    if beyond > WIDE_STEP * best.ranks:
        yield f"A size between {best.ranks:,} and {beyond:,} may still pay."
    if best.start_and_end_s - first.start_and_end_s > NOTABLE_START * best.run_s:
        was, now = (wording.duration(size.start_and_end_s) for size in (first, best))
        grew = f"grew from {was} to {now} at {_ranks(best.ranks)}"
        yield f"Starting and ending are not counted, and {grew}."


def scaling_lines(scaling: Scaling, width: int) -> list[Line]:
    lines = [*_table(scaling), []]
    for remark in _remarks(scaling):
        lines += paragraph(remark, width, "")
    if scaling.kind and (sizes := judged_sizes(scaling)):
        key = _KEYS[scaling.kind].format(first=_ranks(sizes[0].ranks))
        lines += [[(t, "dim") for t, _ in line] for line in paragraph(f"{key} {_KEY}", width, "")]
    return lines if lines[-1] else lines[:-1]
