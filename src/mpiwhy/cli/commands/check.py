"""mpiwhy check: judge a launch line without running the program."""

import argparse
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mpiwhy import wording
from mpiwhy.agent.collectors.launcher_info import read_text
from mpiwhy.agent.limits import identify_launchers
from mpiwhy.cli.gate_options import add_gate_options, policy_of
from mpiwhy.cli.main import with_variables
from mpiwhy.cli.node_options import add_node_options, count, node_of
from mpiwhy.cli.options import after_dashes, check_file, check_spared
from mpiwhy.cli.parser import Parser
from mpiwhy.errors import UserError
from mpiwhy.launchers import programs
from mpiwhy.launchers.context import LaunchContext
from mpiwhy.launchers.errors import Refused, Unpredictable, not_modelled
from mpiwhy.launchers.files.checks import Complaint, read_files
from mpiwhy.launchers.prefixes import read_prefix
from mpiwhy.launchers.settings import steering
from mpiwhy.libraries.mpi import Software
from mpiwhy.linux.linked import linked_libraries
from mpiwhy.linux.procfs import readable
from mpiwhy.placement.predict import forecast, launch_of, repinned
from mpiwhy.predict import check
from mpiwhy.recording.records import Gap
from mpiwhy.recording.secrets import Secrets
from mpiwhy.report.json import write_json
from mpiwhy.report.terminal.widgets import write
from mpiwhy.topology.machine import Machine

MOST_FLAWS = 4
_EXAMPLE = "Give the launch line itself, without quotes: mpiwhy check -- mpirun -n 8 ./app"


def _parser() -> Parser:
    parser = Parser(
        prog="mpiwhy check",
        usage="mpiwhy check [OPTIONS] -- LAUNCH...",
        description="Predicts each rank's CPUs and threads, and what mpiwhy would find. "
        "It asks the launcher for its version, and never runs the program.",
        epilog="Example: mpiwhy check -- mpirun -n 8 ./app. The exit status is 0 for a prediction, "
        "whatever it shows, 1 for none or a line that would be refused, and 2 for wrong usage.",
    )
    add = parser.add_argument
    add("--threads", type=count, metavar="K", help="the busy threads of each rank, if you know")
    add_node_options(parser, "what the line's launcher is, if it is not installed here")
    add_gate_options(parser, for_a_run=False)
    add("command", nargs=argparse.REMAINDER, metavar="-- LAUNCH", help="the launch line")
    return parser


def _identify(name: str, asked: Software | None, env: Mapping[str, str]) -> tuple[Software, str]:
    """The launcher, and its file if that is installed here."""
    found = identify_launchers([name], env).get(name)
    if found and asked in (None, Software(found.name, None), found):
        return found, os.path.realpath(shutil.which(name, path=env.get("PATH")) or name)
    if asked and (asked.version or asked.name != "openmpi"):
        return asked, ""
    if programs.is_srun(name):
        return Software("srun", None), ""
    raise UserError(
        f"{name} is not installed here, or does not tell its version.",
        "Say what it is, as in `--launcher openmpi-5.0`.",
    )


def _file_gaps(complaints: Sequence[Complaint]) -> list[Gap]:
    return [Gap("a file's effect", str(each), each.flaw.mend) for each in complaints[:MOST_FLAWS]]


def _for_flawed_files(
    command: list[str], software: Software, machine: Machine, complaints: Sequence[Complaint]
) -> check.CheckResult:
    first, *others = complaints
    if first.flaw.is_fatal:
        reason: Unpredictable = Refused(str(first), first.flaw.mend)
    else:
        reason = Unpredictable(f"{software} would misread a file, as {first}", first.flaw.mend)
    result = check.unpredicted(command, software, machine, reason)
    result.not_observed += _file_gaps(others)
    return result


def _check(
    command: list[str], options: argparse.Namespace, site: LaunchContext
) -> tuple[check.CheckResult, Machine]:
    software = None
    try:
        prefix = read_prefix(command)
        if not (words := prefix.rest) or not programs.is_launcher(words[0]):
            raise not_modelled(f"`{''.join(words[:1])}`")
        env = {k: v for k, v in {**site.env, **prefix.variables}.items() if v is not None}
        software, executable = _identify(words[0], options.launcher, env)
        site = replace(site, inherited=repinned(site.inherited, prefix, 0, site.machine), env=env)
        launch = launch_of(words, software, site, place=len(command) - len(words))
        files = read_files(launch, executable, env, read_text)
        if flawed := files.complaints:
            return _for_flawed_files(command, software, site.machine, flawed), site.machine
        site = replace(site, files=files.named, defaults=files.defaults)

        def linker(name: str) -> list[str] | None:
            if programs.runs_other_programs(name):
                return None
            return linked_libraries(shutil.which(name, path=env.get("PATH")) or name, env)

        seen = forecast(launch, site, linker, options.threads)
    except Unpredictable as reason:
        if isinstance(reason, Refused) and options.topology is None:
            reason.remedy += " If the job's nodes differ from this one, give --topology."
        return check.unpredicted(command, software, site.machine, reason), site.machine
    except ValueError as error:
        raise UserError(wording.sentence(str(error)), "Correct the launch line.") from error
    gaps = _file_gaps(files.for_the_site)
    if seen.launch.leaves_node and options.topology is None:
        cause = "this machine's was used for it"
        gaps.append(Gap(f"the hardware of {seen.binding.share.host}", cause, "Give --topology."))
    seen = replace(seen, launch=replace(seen.launch, caller_settings=steering(os.environ)))
    return check.check_result(command, seen, site, gaps), seen.machine


def main(arguments: list[str]) -> int:
    options = _parser().parse_before_command(arguments)
    command = [readable(word) for word in after_dashes(options.command)]
    command = with_variables(command)
    if programs.find_launcher(command) is None:
        raise UserError("The command does not start with mpirun, mpiexec or srun.", _EXAMPLE)
    check_file("--json", options.json)
    check_spared("--json", options.json, options.topology, "the topology")
    policy = policy_of(vars(options), {})
    env = {readable(name): readable(value) for name, value in os.environ.items()}
    site = LaunchContext(*node_of(options), host=os.uname().nodename, env=env)
    result, machine = _check(command, options, site)
    result = Secrets(os.environ).masked(result)
    if options.json != "-":
        write(lambda width, _: check.layout(result, machine, width), sys.stdout)
    if policy:
        from mpiwhy.cli.output import gate_without_a_run

        gate_without_a_run(policy, result, check.PREDICTED_RULES, options)
    if options.json:
        write_json(result, options.json)
    return 0 if result.placement and all(gate.passed for gate in result.gates) else 1
