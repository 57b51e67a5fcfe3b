"""The directives of LSF, after its manual."""

import os
import re
from collections.abc import Iterator, Sequence

from mpiwhy import wording
from mpiwhy.cpulist import whole_number
from mpiwhy.errors import not_modelled
from mpiwhy.schedulers.allocation import Allocation, cores_for, packed, spread
from mpiwhy.schedulers.directives import Directive, Mistake, Submitter, last_of
from mpiwhy.topology.machine import Machine

_HOST_FILE = "/var/spool/lsf/JOB.hostfile"
_SPAN = '`-R "span[ptile=N]"` settles that.'


def _gpus(request: str, tasks: int) -> int:
    """On a host with so many tasks, for the value of -gpu."""
    found = re.search(r"\bnum=([0-9]{1,4})(/task)?", request)
    return int(found[1]) * (tasks if found[2] else 1) if found else 1


class Bsub(Submitter):
    command, prefix = "bsub", "#BSUB"
    own_variables, job_variable = ("LSB_", "LS_"), "LSB_JOBID"
    directory_variable = "LS_SUBCWD"
    switches = "x B N Ne H K r rn I Ip Is IS ISp ISs IX XF ar ul tty"
    placing = ("n", "nnodes", "R", "x", "gpu")

    def option(self, words: Sequence[str], line: int | None) -> tuple[list[Directive], int]:
        if glued := re.fullmatch(r"-([nWM])([0-9].*)|-(R)(\w+\[.*)", words[0]):
            return [Directive(glued[1] or glued[3], glued[2] or glued[4], line)], 1
        return super().option(words, line)

    def on_line(self, text: str, number: int) -> list[Directive]:
        """Some options take several words."""
        return self.options(self.split(text, number), number)[0]

    def wrapped(self, options: Sequence[Directive], rest: Sequence[str]) -> str | None:
        is_command = rest[1:] or (rest and " " in rest[0])
        return (
            " ".join(rest)
            if is_command and rest[0] != "<" and not os.path.isfile(rest[0])
            else None
        )

    def mistakes(self, options: Sequence[Directive], text: str) -> Iterator[Mistake]:
        count = last_of(options).get("n")
        if count and not re.fullmatch(r"[0-9]+(\s*,\s*[0-9]+)?", count.value):
            summary = f"-n needs a number, and gets `{wording.shorten(count.value, 40)}`"
            why = "No shell reads the directives, and bsub would refuse the job."
            yield Mistake(count.line, summary, why, "Write the number out")

    def _whole_nodes(self, count: Directive, machine: Machine) -> Allocation:
        """On IBM's systems with jsrun. LSF's lists of hosts stay unknown: they have one more."""
        if not count.number:
            raise not_modelled(f"`-nnodes {wording.shorten(count.value, 40)}`")
        cores = len(machine.usable_cores)
        allocation = Allocation(spread(count.number * cores, count.number), cores, {})
        allocation.unknown[self.job_variable] = "is the job's number"
        allocation.is_whole = True
        allocation.list_gpus(len(machine.gpus))
        return allocation

    def allocate(
        self, options: Sequence[Directive], machine: Machine, release: tuple[int, ...], whole: bool
    ) -> Allocation:
        given, cores = last_of(options), len(machine.usable_cores)
        needs = " ".join(each.value for each in options if each.name == "R")
        if found := re.search(r"affinity\[[^\]]*\]?|[0-9]\*\{|ptile\s*=\s*\D[^\]]*", needs):
            raise not_modelled(f"`{found[0]}` in bsub's -R")
        if "nnodes" in given:
            return self._whole_nodes(given["nnodes"], machine)
        tasks = whole_number(given["n"].value.partition(",")[0].strip()) if "n" in given else 1
        tasks, tile = tasks or 1, re.search(r"ptile\s*=\s*([1-9][0-9]{0,5})", needs)
        on_one_host = re.search(r"hosts\s*=\s*1\b", needs)
        block = re.search(r"block\s*=\s*([1-9][0-9]{0,5})", needs)
        size = int(block[1]) if block else 1
        most = int(tile[1]) if tile else max(size, cores - cores % size)
        slots = spread(tasks, 1) if on_one_host else packed(tasks, most)
        allocation = Allocation(slots, cores_for(slots[0], machine), {})
        if not (tile or on_one_host or tasks == 1):
            allocation.assumed.append(("the slots are packed onto the fewest hosts", _SPAN))
        allocation.cores = cores if whole or "x" in given else allocation.cores
        allocation.variables = {
            **dict.fromkeys(("LSB_DJOB_NUMPROC", "LSB_MAX_NUM_PROCESSORS"), str(tasks)),
            **dict.fromkeys(("LSB_DJOB_HOSTFILE", "LSB_DJOB_RANKFILE"), _HOST_FILE),
            "LSB_MCPU_HOSTS": allocation.slot_list,
            "LSB_HOSTS": " ".join(allocation.host_file.split()),
        }
        if "gpu" in given:
            allocation.list_gpus(_gpus(given["gpu"].value, slots[0]))
        allocation.files[_HOST_FILE] = allocation.host_file
        allocation.unknown[self.job_variable] = "is the job's number"
        allocation.starts_in = given["cwd"].value if "cwd" in given else None
        return allocation


BSUB = Bsub()
