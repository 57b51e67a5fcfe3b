"""Adds the probe to a launch line that limits the ranks' environment or sets its own preload."""

import re

from mpiwhy.runtimes import programs
from mpiwhy.runtimes.hydra import CUTS, Hydra
from mpiwhy.runtimes.launchline import LaunchLine
from mpiwhy.runtimes.openmpi import OpenMpi
from mpiwhy.runtimes.slurm import Srun


def _appended(text: str, probe: str, ends: str) -> str:
    return re.sub(rf"\bLD_PRELOAD=([^{ends}]*)", lambda m: f"LD_PRELOAD={m[1]}:{probe}", text)


def _export_list(exports: str, needed: dict[str, str]) -> str:
    entries = [entry for entry in exports.split(",") if entry and entry.upper() != "NONE"]
    entries = [_appended(entry, needed["LD_PRELOAD"], ",") for entry in entries]
    present = {entry.partition("=")[0] for entry in entries}
    if "ALL" in map(str.upper, entries) or not exports:
        return ",".join(entries)
    return ",".join(
        entries + [f"{name}={value}" for name, value in needed.items() if name not in present]
    )


def _for_srun(words: list[str], needed: dict[str, str]) -> list[str]:
    line = LaunchLine(words, Srun.grammar)
    for option in line.find("export"):
        option.set(_export_list("".join(option.values), needed))
    return line.words()


def _for_hydra(words: list[str], needed: dict[str, str], always: bool) -> list[str]:
    line = LaunchLine(words, Hydra.grammar)
    own = [
        o
        for o in line.find("genv", "env")
        if o.values[:1] and o.values[0].partition("=")[0] == "LD_PRELOAD"
    ]
    for option in own:
        option.set(*option.values[:-1], f"{option.values[-1]}:{needed['LD_PRELOAD']}")
    if always or line.find(*CUTS):
        listed = {
            name
            for option in line.find("genvlist", "envlist")
            for name in "".join(option.values).split(",")
        }
        for name, value in needed.items():
            if name in listed or (name == "LD_PRELOAD" and any(o.name == "genv" for o in own)):
                continue
            # Intel's -envnone defeats -genv, and a second -env for one name is an error.
            for context in line.contexts:
                cut_here = any(option.name in ("envnone", "envlist") for option in context.options)
                if cut_here and not (
                    name == "LD_PRELOAD" and any(o in own for o in context.options)
                ):
                    line.add_to(context, "-env", name, value)
            if always or line.find("genvnone", "genvlist"):
                line.add("-genv", name, value)
    return line.words()


def _for_openmpi(words: list[str], needed: dict[str, str]) -> list[str]:
    line = LaunchLine(words, OpenMpi.grammar)
    for option in line.find("x", "mca", "gmca"):
        if option.values:
            option.set(*option.values[:-1], _appended(option.values[-1], needed["LD_PRELOAD"], ";"))
    return line.words()


def with_forwarding_flags(
    argv: list[str], env: dict[str, str], needed: dict[str, str]
) -> tuple[list[str], dict[str, str]]:
    if exports := env.get("SLURM_EXPORT_ENV"):  # as `sbatch --export=NONE` leaves it
        env = {**env, "SLURM_EXPORT_ENV": _export_list(exports, needed)}
    start = programs.find_launcher(argv)
    if start is None:
        return argv, env
    words = argv[start:]
    if programs.is_srun(words[0]):
        words = _for_srun(words, needed)
    else:
        by_variable = "none" in (env.get("HYDRA_ENV"), env.get("I_MPI_HYDRA_ENV"))
        is_hydra = programs.is_hydra(words[0], env.get("PATH"))
        words = _for_hydra(words, needed, by_variable) if is_hydra else _for_openmpi(words, needed)
    return argv[:start] + words, env
