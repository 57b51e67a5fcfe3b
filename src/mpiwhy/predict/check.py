"""Predicts what a launch line would do on a node, and judges that. The program never runs."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from msgspec import structs

from mpiwhy import wording
from mpiwhy.agent.collectors.launcher_info import read_text
from mpiwhy.errors import MEASURE_IT, Refused, RefusedOption, Unpredictable, UserError, not_modelled
from mpiwhy.launchers import containers
from mpiwhy.launchers.context import LaunchContext
from mpiwhy.launchers.files.checks import Complaint, read_files
from mpiwhy.launchers.launch import Launch
from mpiwhy.launchers.settings import steering
from mpiwhy.libraries.mpi import Software
from mpiwhy.linux.linked import linked_libraries
from mpiwhy.linux.procfs import readable
from mpiwhy.placement.in_front import is_launch, read_front
from mpiwhy.placement.predict import (
    Prediction,
    launch_of,
    predict_ranks,
    would_be_refused,
)
from mpiwhy.placement.prefix import Prefix, repinned
from mpiwhy.placement.wrapped_program import Files
from mpiwhy.predict import launcher_choice
from mpiwhy.predict.launcher_choice import NAME_IT, Choice
from mpiwhy.predict.node import TargetNode
from mpiwhy.recording.records import Gap
from mpiwhy.results.run import version_of
from mpiwhy.results.schemas.check import CheckResult
from mpiwhy.results.schemas.plan import machine_result, placement_of
from mpiwhy.results.verdict import problems_among
from mpiwhy.rules.finding import Finding, Fix
from mpiwhy.rules.predicted_node import PredictedNode
from mpiwhy.rules.registry import predict
from mpiwhy.schedulers import registry as schedulers
from mpiwhy.topology.machine import Machine

_MOST_FLAWS = 4
MASKS = "which CPUs each rank may use"


class Surroundings(NamedTuple):
    """What a line finds inside a script, in place of what this shell has."""

    env: Mapping[str, str]
    host: str
    launcher: Choice
    read: Callable[[str], str | None]
    linker: Callable[[str], list[str] | None]  # a program's libraries, if they can be read


def _file_gaps(complaints: Sequence[Complaint]) -> list[Gap]:
    what = "the effect of a file that the launcher reads"
    return [Gap(what, str(each), each.flaw.mend) for each in complaints[:_MOST_FLAWS]]


def _misread(software: Software, complaint: Complaint) -> Unpredictable:
    if complaint.flaw.is_fatal:
        return Refused(str(complaint), complaint.flaw.mend)
    return Unpredictable(f"{software} would misread a file, as {complaint}", complaint.flaw.mend)


def _unpredicted(
    command: list[str], software: Software | None, machine: Machine, reason: Unpredictable
) -> CheckResult:
    refused = isinstance(reason, Refused)
    cause = f"{software} would refuse the line, as {reason.cause}" if refused else reason.cause
    return CheckResult(
        command=command,
        launcher=version_of(software),
        machine=machine_result(machine),
        not_observed=[Gap(MASKS, cause, reason.remedy)],
        refused=refused,
    )


def _refusal(
    command: list[str], launch: Launch, context: LaunchContext, reason: RefusedOption
) -> list[Finding]:
    """A corrected line is shown only if the launcher would take it."""
    node = PredictedNode(
        machine=context.machine,
        ranks=[],
        yields=None,
        launch=launch,
        command=command,
        host=context.host,
        refusal=reason.cause,
    )
    found = predict(node)
    for finding in found:
        finding.fixes = [
            fix
            for fix in finding.fixes
            if fix.argv and not would_be_refused(fix.argv, fix.env, launch, context)
        ] or [Fix(reason.remedy.removesuffix("."))]
    return found


def _findings(
    command: list[str], seen: Prediction, context: LaunchContext, threads: int | None
) -> list[Finding]:
    binding = seen.binding
    node = PredictedNode(
        machine=seen.machine,
        ranks=seen.ranks,
        yields=seen.yields,
        launch=seen.launch,
        command=command,
        host=binding.share.host,
        may_bind=context.inherited == context.machine.allowed,
        why_bound=binding.why_bound,
        knows_masks=not binding.only_sizes,
        foreign_library=seen.foreign_library if binding.share.job_ranks > 1 else None,
        site=context,
        job_ranks=binding.share.job_ranks,
        knows_threads=seen.knows_threads,
        are_threads_given=bool(threads),
        gpus=seen.gpus,
    )
    if script := seen.pinning_script:  # it would undo the launcher's binding
        found = predict(structs.replace(node, why_bound=f"{script} sets the binding"))
        for finding in (each for each in found if any(fix.moves_ranks for fix in each.fixes)):
            finding.fixes = [Fix(f"Change the CPUs that {script} gives to each rank")]
        return found
    found = predict(node)
    moves = (fix for finding in found for fix in finding.fixes if fix.moves_ranks)
    if any(fix.argv and would_be_refused(fix.argv, fix.env, seen.launch, context) for fix in moves):
        return predict(structs.replace(node, may_bind=False))
    return found


def _predicted(
    command: list[str],
    seen: Prediction,
    context: LaunchContext,
    gaps: list[Gap],
    threads: int | None,
) -> CheckResult:
    vague = seen.binding.only_sizes
    ranks = ((r.number, r.cpus, r.threads if seen.knows_threads else None) for r in seen.ranks)
    masks = [Gap(MASKS, vague.cause, vague.remedy)] if vague else []
    placement = placement_of(ranks, knows_masks=not vague)
    if (visible := seen.gpus) and visible.is_exact and visible.gpus == seen.machine.gpus:
        for placed, own in zip(placement, visible.by_rank, strict=True):
            placed.gpus = [visible.gpus[at].bus_id for at in own]
    pools = (pool.name for rank in seen.ranks for pool in rank.pools)
    if not seen.sees_libraries:  # a variable does not tell whose OpenMP it is
        pools = (name.partition(" (")[0] for name in pools)
    return CheckResult(
        command=command,
        launcher=version_of(seen.launch.launcher),
        machine=machine_result(seen.machine),
        not_observed=[*masks, *seen.gaps, *gaps],
        ranks=seen.binding.share.job_ranks,
        host=seen.binding.share.host,
        placement=placement,
        pools=list(dict.fromkeys(pools)),
        yields=seen.yields,
        findings=_findings(command, seen, context, threads),
    )


def _files(around: Surroundings, env: Mapping[str, str]) -> Files:
    def script(name: str) -> str | None:
        text = around.read(shutil.which(name, path=env.get("PATH")) or name)
        return None if text is None or "\0" in text else text

    return Files(cache(around.linker), cache(script))


def _this_shell(prefix: Prefix, asked: Software | None) -> Surroundings:
    outer = {readable(name): readable(value) for name, value in os.environ.items()}
    env = prefix.applied_to(outer)

    def linker(name: str) -> list[str] | None:
        return linked_libraries(shutil.which(name, path=env.get("PATH")) or name, env)

    choice = launcher_choice.choose(prefix.rest, asked, env)
    return Surroundings(outer, os.uname().nodename, choice, read_text, linker)


def _check_as(
    software: Software,
    executable: str,
    command: list[str],
    node: TargetNode,
    around: Surroundings,
    threads: int | None,
) -> tuple[CheckResult, Machine]:
    machine, (prefix, assumed) = node.machine, read_front(command)
    env, callers = prefix.applied_to(around.env), steering(around.env)
    try:
        mask = repinned(node.mask, prefix, 0, machine)
        context = LaunchContext(machine, mask, host=around.host, env=env)
        launch = launch_of(prefix.rest, software, context, place=len(command) - len(prefix.rest))
        files = read_files(launch, executable, env, around.read)
        if files.complaints:
            first, *others = files.complaints
            result = _unpredicted(command, software, machine, _misread(software, first))
            result.not_observed += _file_gaps(others)
            return result, machine
        context = replace(context, files=files.named, defaults=files.defaults)
        seen = predict_ranks(launch, context, _files(around, env), threads)
    except RefusedOption as reason:
        if executable and not node.is_this_one:
            reason.remedy += " If the job's launcher differs from this one, give --launcher."
        result = _unpredicted(command, software, machine, reason)
        launch = replace(launch, caller_settings=callers)
        result.findings = _refusal(command, launch, context, reason)
        return result, machine
    except Unpredictable as reason:
        if isinstance(reason, Refused) and node.is_this_one:
            reason.remedy += " If the job's nodes differ from this one, give --topology."
        return _unpredicted(command, software, machine, reason), machine
    gaps = _file_gaps(files.for_the_site)
    if assumed:
        cause = "mpiwhy assumed that it runs the launcher once, with the same CPUs and variables"
        gaps.append(Gap(f"the effect of `{assumed}`", cause, MEASURE_IT))
    if option := containers.cleaning_option(command):
        cause = f"`{option}` keeps the launcher's variables from them, so each may run alone"
        gaps.append(Gap("whether the ranks form one job", cause, f"Leave `{option}` out."))
    if seen.launch.leaves_node and node.is_this_one:
        cause = "mpiwhy assumed that it is like this machine"
        step = "If it is not, describe it with --topology."
        gaps.append(Gap(f"the hardware of {seen.binding.share.host}", cause, step))
    seen = seen._replace(launch=replace(seen.launch, caller_settings=callers))
    return _predicted(command, seen, context, gaps, threads), seen.machine


def _outcome(result: CheckResult) -> str:
    if not result.placement:
        return "a refusal" if result.refused else "no prediction"
    return wording.series(each.rule for each in problems_among(result.findings)) or "no problem"


def _hedge(shown: CheckResult, results: Mapping[Software, CheckResult], choice: Choice) -> None:
    """Where the launcher was guessed, only what holds for every guess is a problem."""
    software = next(software for software, result in results.items() if result is shown)
    others = {software: result for software, result in results.items() if result is not shown}
    outcomes = wording.series(f"{_outcome(result)} with {name}" for name, result in others.items())
    for finding in problems_among(shown.findings):
        if not all(finding.rule in (f.rule for f in each.findings) for each in others.values()):
            finding.severity, finding.summary = "note", f"with {software}, {finding.summary}"
    cause = f"{choice.why_assumed}, so mpiwhy assumed {software}, which fits the line"
    cause += f". It predicts {outcomes}" if others else ""
    shown.not_observed.append(Gap("which launcher this is", cause, NAME_IT))


def check_line(
    command: list[str],
    node: TargetNode,
    launcher: Software | None,
    threads: int | None,
    around: Surroundings | None = None,
) -> tuple[CheckResult, Machine]:
    """And the machine as the job would have it. `launcher` and `threads` are the user's word."""
    try:
        prefix, _ = read_front(command)
        if schedulers.allocates(prefix.rest[:1]):
            cause = f"mpiwhy reads the options of {prefix.rest[0]} only at the start of a line"
            raise Unpredictable(cause, "Check it by itself: mpiwhy check -- salloc OPTIONS LAUNCH")
        if not is_launch(words := prefix.rest):
            raise not_modelled(f"`{''.join(words[:1])}`")
        around = around or _this_shell(prefix, launcher)
        choice = around.launcher
        checked = {
            software: _check_as(software, choice.executable, command, node, around, threads)
            for software in choice.candidates
        }
    except Unpredictable as reason:
        return _unpredicted(command, None, node.machine, reason), node.machine
    except ValueError as error:
        raise UserError(wording.sentence(str(error)), "Correct the launch line.") from error
    shown, machine = min(
        checked.values(), key=lambda each: (not each[0].placement, each[0].refused)
    )
    if choice.why_assumed:
        _hedge(shown, {software: each[0] for software, each in checked.items()}, choice)
    return shown, machine
