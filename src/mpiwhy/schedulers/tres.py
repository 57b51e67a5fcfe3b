"""Slurm's lists of trackable resources (TRES), which its commands and its variables share."""

import re

from mpiwhy.cpulist import whole_number

_CPUS = re.compile(r"(?i)(?<![^,])cpu[=:]([0-9]{1,7})")


def cpus_in_tres(text: str) -> str:
    """Of a value such as `cpu=4,gres/gpu=1`."""
    return "".join(_CPUS.findall(text)[:1])


def tres_with_cpus(text: str, cpus: int) -> str:
    return _CPUS.sub(lambda old: f"{old[0][:4]}{cpus}", text)


def gpus_in_tres(text: str) -> int:
    """Of `gpu:a100:2,nic:1` or `cpu=4,gres/gpu=1`."""
    entries = [re.split("[:=]", re.sub("^gres[:/]", "", each)) for each in text.split(",")]
    counts = [whole_number(words[-1]) for words in entries if words[0] == "gpu"]
    return sum(1 if count is None else count for count in counts)


def gpus_in(text: str) -> int:
    """Of `4` or `a100:2,v100:1`, as `--gpus` and the like take it."""
    return sum(whole_number(entry.rpartition(":")[2].strip()) or 0 for entry in text.split(","))
