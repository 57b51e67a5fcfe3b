"""Adds the probe to a launch line that limits the ranks' environment or sets its own preload."""

import re

from mpiwhy.launchers import programs
from mpiwhy.launchers.cmdline import LaunchLine, Option
from mpiwhy.launchers.forwarding import SLURM_EXPORTS
from mpiwhy.launchers.hydra.launcher import Hydra
from mpiwhy.launchers.openmpi import launch_agent
from mpiwhy.launchers.openmpi.launcher import OpenMpi
from mpiwhy.launchers.srun.launcher import Srun, passes_all


def _appended(text: str, probe: str, ends: str) -> str:
    return re.sub(rf"\bLD_PRELOAD=([^{ends}]*)", lambda m: f"LD_PRELOAD={m[1]}:{probe}", text)


def _export_list(exports: str, needed: dict[str, str]) -> str:
    if not exports or passes_all(exports):
        return exports
    entries = [entry for entry in exports.split(",") if entry.upper() not in ("", "NONE", "NIL")]
    entries = [_appended(entry, needed["LD_PRELOAD"], ",") for entry in entries]
    present = {entry.partition("=")[0] for entry in entries}
    return ",".join(entries + [f"{name}={needed[name]}" for name in needed if name not in present])


def _for_srun(words: list[str], needed: dict[str, str]) -> list[str]:
    line = LaunchLine(words, Srun.grammar)
    for option in line.find("export"):
        option.set(_export_list("".join(option.values), needed))
    return line.words()


def _sets(options: list[Option], flag: str, name: str) -> bool:
    return any(o.name == flag and "".join(o.values[:1]).partition("=")[0] == name for o in options)


def _holds_back(cuts: list[Option], name: str) -> bool:
    return any(name not in ",".join(option.values).split(",") for option in cuts)


def _for_hydra(words: list[str], needed: dict[str, str], always: bool) -> list[str]:
    line = LaunchLine(words, Hydra.grammar)
    for option in line.find("genv", "env"):
        if _sets([option], option.name, "LD_PRELOAD"):
            option.set(*option.values[:-1], f"{option.values[-1]}:{needed['LD_PRELOAD']}")
    for name, value in needed.items():
        if _sets(line.find("genv"), "genv", name):
            continue
        for context in line.contexts:  # Intel's -envnone defeats -genv
            cuts = [option for option in context.options if option.name in ("envnone", "envlist")]
            if _holds_back(cuts, name) and not _sets(context.options, "env", name):
                line.add_to(context, "-env", name, value)
        if always or _holds_back(line.find("genvnone", "genvlist"), name):
            line.add("-genv", name, value)
    return line.words()


def _names_the_daemon(option: Option) -> bool:
    if len(option.values) == 2:
        return option.values[0] in ("orte_launch_agent", "prte_launch_agent")
    return option.name == "launch-agent" and len(option.values) == 1


def _for_openmpi(words: list[str], needed: dict[str, str], daemon_prefix: str) -> list[str]:
    line = LaunchLine(words, OpenMpi.grammar)
    for option in line.find("launch-agent", "mca", "gmca", "prtemca"):
        if daemon_prefix and _names_the_daemon(option):
            agent = launch_agent.without_prefix(option.values[-1])
            option.set(*option.values[:-1], f"{daemon_prefix} {agent}")
    for option in line.find("x", "mca", "gmca"):
        if option.values:
            option.set(*option.values[:-1], _appended(option.values[-1], needed["LD_PRELOAD"], ";"))
    return line.words()


def with_forwarding_flags(
    argv: list[str], env: dict[str, str], needed: dict[str, str]
) -> tuple[list[str], dict[str, str]]:
    env = env | {name: _export_list(env[name], needed) for name in SLURM_EXPORTS if name in env}
    start = programs.find_launcher(argv)
    if start is None:
        return argv, env
    words = argv[start:]
    if programs.is_srun(words[0]):
        words = _for_srun(words, needed)
    elif programs.is_hydra(words[0], env.get("PATH")):
        by_variable = "none" in (env.get("HYDRA_ENV"), env.get("I_MPI_HYDRA_ENV"))
        words = _for_hydra(words, needed, by_variable)
    else:
        words = _for_openmpi(words, needed, launch_agent.prefix_for(argv, env, needed))
    return argv[:start] + words, env
