"""The options with which `plan` and `check` are told of a node and a launcher."""

import argparse
import math
import os
import re
from dataclasses import replace

from mpiwhy import wording
from mpiwhy.agent.limits import own_limits
from mpiwhy.cli.options import add_json
from mpiwhy.cpulist import format_list, parse_cpus
from mpiwhy.errors import UserError
from mpiwhy.launchers.errors import MOST_RANKS_ON_A_NODE
from mpiwhy.libraries.mpi import Software
from mpiwhy.linux.sysfs import read_topology
from mpiwhy.topology.hwloc import parse_xml
from mpiwhy.topology.machine import Cpus, Machine, machine_of
from mpiwhy.topology.synthetic import parse_description

MAX_BYTES = 32 << 20
_HOW = "Give the file of `lstopo --of xml FILE`, or a description such as 'pack:2 core:16 pu:2'."


def count(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,5}\s*", text) or not 0 < int(text) <= MOST_RANKS_ON_A_NODE:
        raise argparse.ArgumentTypeError(f"{text!r} is not from 1 to {MOST_RANKS_ON_A_NODE:,}")
    return int(text)


def _quota(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text.strip()) or not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of CPUs, such as 2 or 0.5")
    return float(text)


def _cpus(text: str) -> Cpus:
    try:
        return parse_cpus(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a list of CPUs, such as 0-7,16"
        ) from None


def _launcher(text: str) -> Software:
    names = "open[ -]?mpi|mpich|mvapich2?|hydra|intel|srun|slurm"
    pattern = f"({names})" + r"[ =-]?([0-9]{1,6}(?:\.[0-9]{1,6})*)?"
    if not (match := re.fullmatch(pattern, text.strip().lower())):
        raise argparse.ArgumentTypeError(
            f"{text!r} is none of openmpi, mpich, mvapich, intel and srun; "
            "a version may follow: openmpi-4.1"
        )
    name = re.sub("[ -]", "", match[1])
    version = f"{match[2]}.0" if match[2] and "." not in match[2] else match[2]
    aliases = {"hydra": "mpich", "slurm": "srun", "mvapich2": "mvapich"}
    return Software(aliases.get(name, name), version)


def add_node_options(parser: argparse.ArgumentParser, launcher_help: str) -> None:
    add = parser.add_argument
    add("--launcher", type=_launcher, metavar="NAME[-VERSION]", help=launcher_help)
    add(
        "--topology", metavar="FILE|DESCRIPTION", help="another node: hwloc XML, or 'pack:2 core:8'"
    )
    add("--cpus", type=_cpus, metavar="LIST", help="the CPUs that the job may use, such as 0-7,16")
    add("--quota", type=_quota, metavar="CPUS", help="the job's CPU quota, such as 1.5")
    add_json(parser)


def _given_machine(text: str) -> Machine:
    name = wording.shorten(text, 80)
    try:
        if ":" in text and not os.path.exists(text):
            return parse_description(text)
        with open(text, "rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        if b"<" in data:
            return parse_xml(data.lstrip())
        return parse_description(data.decode("utf-8-sig"))
    except OSError as error:
        raise UserError(f"Could not read the topology {name}: {error.strerror}.", _HOW) from error
    except UnicodeDecodeError as error:
        raise UserError(f"Could not use the topology {name}: it is not UTF-8.", _HOW) from error
    except ValueError as error:
        raise UserError(f"Could not use the topology {name}: {error}.", _HOW) from error


def node_of(options: argparse.Namespace) -> tuple[Machine, Cpus]:
    """The machine within its cpuset, and the mask that a launcher would start with."""
    if options.topology is not None:
        machine = _given_machine(options.topology)
        mask = machine.allowed
    else:
        mask, cpuset, quota = own_limits()
        machine = machine_of(read_topology(), mask, quota)
        machine = replace(machine, allowed=mask | (machine.cpus & (cpuset or machine.cpus)))
    if options.cpus is not None:
        if not options.cpus or not options.cpus <= machine.allowed:
            have = wording.shorten(format_list(machine.allowed), 80)
            raise UserError("--cpus names no CPUs, or some that the node lacks.", f"It has {have}.")
        machine, mask = replace(machine, allowed=options.cpus), options.cpus
    return replace(machine, quota_cpus=options.quota or machine.quota_cpus), mask
