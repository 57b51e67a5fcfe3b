"""Recognises container runtimes, and knows what each needs so that the probe gets in."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple


class Runtime(NamedTuple):
    title: str
    commands: tuple[str, ...]
    option: str = ""  # by which a launcher starts its ranks in it
    needs: str = ""  # the options that bring the probe in; {folder} is the probe's

    def advice(self, folder: str) -> str:
        if self.option:  # even the first process of a node is inside, so the agent starts there
            parts = "mpiwhy's installation, its Python and the --out directory"
            return f"Add {parts} to `{self.needs}`, each as PATH:PATH."
        return f"Add `{self.needs.format(folder=folder)}` to the options of {self.title}."


_AS_DOCKER = "--network=host -v {folder}:{folder}:ro -e LD_PRELOAD -e MPIWHY_RUN"
_AS_APPTAINER = "--bind {folder}:/mpiwhy --env LD_PRELOAD=/mpiwhy/libmpiwhy.so"
_LIKE_APPTAINER = ("apptainer", "singularity")
_WITH_VERBS = (*_LIKE_APPTAINER, "podman", "podman-hpc", "docker")
# The first three seldom need anything, since probe/c/containers.c takes the probe in.
_RUNTIMES = (
    Runtime("Apptainer", ("apptainer",), needs=_AS_APPTAINER),
    Runtime("Singularity", ("singularity",), needs=_AS_APPTAINER),
    Runtime(
        "Charliecloud", ("ch-run",), needs="-b {folder}:/mnt --set-env=LD_PRELOAD=/mnt/libmpiwhy.so"
    ),
    Runtime("Podman", ("podman", "podman-hpc"), needs=_AS_DOCKER),
    Runtime("Docker", ("docker",), needs=_AS_DOCKER + " --user $(id -u)"),
    Runtime("enroot", ("enroot",), needs="-m {folder}:{folder} -e LD_PRELOAD -e MPIWHY_RUN"),
    Runtime("Pyxis", (), option="--container-image", needs="--container-mounts"),
    Runtime("Shifter", ("shifter",), needs="--env=LD_PRELOAD={folder}/libmpiwhy.so"),
)
_BY_COMMAND = {name: runtime for runtime in _RUNTIMES for name in runtime.commands}
_HELPERS = re.compile(
    r".*/((apptainer|singularity)/bin/starter.*|squashfuse(_ll)?|fuse-overlayfs|fuse2fs|gocryptfs"
    r"|unsquashfs)"
)
_HIDES_SHARED_MEMORY = re.compile(r"--(contain|containall|compat)|-[efinpuw]*[cC][eCcfinpuw]*")
_CLEANS = re.compile(r"--(cleanenv|containall|compat)|-[cfinpuw]*[eC][eCcfinpuw]*")
_INSTEAD_OF_CLEANING = {
    "--cleanenv": [],
    "--containall": ["--no-home"],
    "--compat": ["--no-home", "--no-umask", "--no-eval", "--writable-tmpfs"],
}
KEEP_VARIABLES = (
    "Let the container have all variables. For Apptainer, unset APPTAINER_CLEANENV, "
    "APPTAINER_CONTAINALL and APPTAINER_COMPAT, also under their names with SINGULARITY_"
)
_OWN_NETWORK = re.compile(r"--net|--network(=.*)?|--netns-path(=.*)?|-n")
SWITCHES = """
    allow-setuid boot cleanenv compat compat32 contain containall disable-cache fakeroot intel-hpu
    ipc keep-privs net no-eval no-home no-https no-init no-pid no-privs no-umask nv nvccli oci
    oom-kill-disable pid rocm sharens unsquash userns uts writable writable-tmpfs
""".split()  # noqa: SIM905
SHORT_SWITCHES = "eCcfinpuw"


def runtime_of(argv: Sequence[str]) -> Runtime | None:
    """The one with which this command starts a container."""
    name = os.path.basename("".join(argv[:1]))
    return None if name in _WITH_VERBS and not _verb_at(argv) else _BY_COMMAND.get(name)


def runtime_on_line(words: Sequence[str]) -> Runtime | None:
    options = {word.partition("=")[0] for word in words}
    by_option = (each for each in _RUNTIMES if each.option and each.option in options)
    by_command = filter(None, (runtime_of(words[at : at + 24]) for at in range(len(words))))
    return next(by_option, None) or next(by_command, None)


def is_helper(executable: str) -> bool:
    """A runtime's program that sets a container up or serves its files, and never has the probe."""
    return bool(_HELPERS.fullmatch(executable))


def _verb_at(argv: Sequence[str]) -> int:
    verbs = ("exec", "run", "shell", "test")
    return next((at for at, word in enumerate(argv) if at and word in verbs), 0)


def _own_options(words: Sequence[str]) -> range:
    """Where those of an Apptainer on this line stand: between `exec` and the image."""
    named = (at for at, word in enumerate(words) if os.path.basename(word) in _LIKE_APPTAINER)
    first = next(named, len(words))
    if not (verb := _verb_at(words[first:])):
        return range(0)
    start = at = first + verb + 1
    while at < len(words) and (word := words[at]).startswith("-"):
        is_switch = word[2:] in SWITCHES or re.fullmatch(f"-[{SHORT_SWITCHES}]+", word)
        has_its_value = "=" in word or (word[1:2] != "-" and word[2:])
        at += 1 if is_switch or has_its_value else 2
    return range(start, min(at, len(words)))


def _option(words: Sequence[str], pattern: re.Pattern[str]) -> str | None:
    return next((words[at] for at in _own_options(words) if pattern.fullmatch(words[at])), None)


def cleaning_option(words: Sequence[str]) -> str | None:
    """The option with which an Apptainer on this line keeps variables from its program."""
    return _option(words, _CLEANS)


def containing_option(words: Sequence[str]) -> str | None:
    """The one with which it gives the container a /dev/shm and a /tmp of its own."""
    return _option(words, _HIDES_SHARED_MEMORY)


def changed_variables(
    words: Sequence[str], env: Mapping[str, str], outside: Mapping[str, str]
) -> dict[str, str | None]:
    """What the runtime changes of the variables `outside`. Only Apptainer's options can be told
    from the program's."""
    places = _own_options(words)
    own = words[places.start : places.stop] if places.start else words
    changes: dict[str, str | None] = dict.fromkeys(outside) if cleaning_option(words) else {}
    for name, value in env.items() if places.start else ():
        if passed := re.fullmatch(r"(?:APPTAINER|SINGULARITY)ENV_(\w+)", name):
            changes[passed[1]] = value
    lists = [word for flag, word in pairwise(own) if flag == "--env"]
    lists += [word.removeprefix("--env=") for word in own if word.startswith("--env=")]
    return changes | dict(re.findall(r"(?:^|,)(\w+)=([^,]*)", ",".join(lists)))


def without_cleaning(words: Sequence[str]) -> list[str]:
    """The same line, but that the container gets the caller's variables and shared memory."""
    own, kept = _own_options(words), []
    for at, word in enumerate(words):
        if at not in own or not _CLEANS.fullmatch(word):
            kept.append(word)
        elif word.startswith("--"):
            kept += _INSTEAD_OF_CLEANING[word]
        elif letters := word[1:].replace("e", "").replace("C", ""):
            kept.append(f"-{letters}")
    return kept


def with_variable(words: Sequence[str], name: str, value: str) -> list[str] | None:
    """The line on which Apptainer sets it, whatever the image sets; None if it has no Apptainer."""
    if not (own := _own_options(words)).start:
        return None
    for at in own:
        if found := re.fullmatch(rf"(--env=)?{re.escape(name)}=[^=]*", words[at]):
            return [*words[:at], f"{found[1] or ''}{name}={value}", *words[at + 1 :]]
    return [*words[: own.stop], "--env", f"{name}={value}", *words[own.stop :]]


def why_not_entered(words: Sequence[str], folder: str) -> tuple[str, str]:
    """A cause and its cure, for a container on this line from which no process has reported."""
    runtime = runtime_on_line(words) or _RUNTIMES[0]
    cause = f"they run in a container of {runtime.title}, from which no process has reported"
    folder = shlex.quote(folder)
    if not _own_options(words).start:
        return cause, runtime.advice(folder)
    if network := _option(words, _OWN_NETWORK):
        cause = f"`{network}` gives the container a network in which it cannot reach mpiwhy"
        return cause, f"Leave out `{network}`, or install mpiwhy in the image and run it there."
    options = " ".join(words[at] for at in _own_options(words))
    if re.search(r"--no-mount[ =]\S*\bproc\b", options):
        return "the container has no /proc, which mpiwhy needs", "Take `proc` out of `--no-mount`."
    cause += ": it lost LD_PRELOAD, or its program is static or has no glibc 2.17 or later"
    return cause, runtime.advice(folder) + " If it needs another preload, list that first."
