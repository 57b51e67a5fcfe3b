"""Findings that follow from a launch line alone, wherever its ranks run."""

import os
from collections.abc import Mapping

from mpiwhy import wording
from mpiwhy.launchers.launch import Remedy
from mpiwhy.launchers.openmpi import ignored
from mpiwhy.launchers.rewrite import launcher_of, spell
from mpiwhy.launchers.srun import launcher as slurm
from mpiwhy.rules.environment import ignored_setting, singleton_ranks
from mpiwhy.rules.finding import Finding, Fix
from mpiwhy.rules.fixes import fix_from
from mpiwhy.rules.predicted_node import Layout

_Lapse = tuple[str, str, Mapping[str, str | None]]  # a setting, why it is lost, and what to set


def wrong_launcher(layout: Layout, library: str) -> Finding:
    return layout.finding(
        singleton_ranks.NAME,
        layout.ranks,
        "each process would be rank 0 of a world of 1, or fail to start",
        f"The program links {os.path.basename(library)}, which {layout.launch.launcher} "
        "cannot start.",
        [Fix(f"Use the launcher that was installed with {library}")],
    )


def _unread(layout: Layout, defaults: Mapping[str, str]) -> list[_Lapse]:
    launch = layout.launch
    entries = ignored.entries_in(list(defaults.items()))
    settings = {name: entry.value for name, entry in entries.items()} | dict(launch.settings)
    lapses: list[_Lapse] = [
        (f"{name}={settings[name]}", reason, {**instead, name: None})
        if name in launch.settings
        else (entries[name].place, reason, instead)
        for name, reason, instead in ignored.ignored_among(launch, settings)
    ]
    return [*lapses, *ignored.misspelt_among(entries, settings)]


def _left_behind(layout: Layout, env: Mapping[str, str]) -> list[_Lapse]:
    launch = layout.launch
    launcher = launcher_of(launch)
    reason = launcher.why_not_forwarded(launch.leaves_node)
    if not reason or slurm.in_allocation(env) or "OMPI_MCA_mca_base_env_list" in launch.settings:
        return []
    passed = {"".join(option.values).partition("=")[0] for option in launcher.line.find("x")}
    return [
        (f"{name}={value}", f"it would not reach other nodes, as {reason}", {name: value})
        for name, value in sorted(env.items())
        if ignored.is_meant_for_ranks(name)
        and name not in passed
        and not launcher.line.find("fwd-environment")
    ]


def ignored_settings(
    layout: Layout, defaults: Mapping[str, str], env: Mapping[str, str]
) -> list[Finding]:
    lapses = _unread(layout, defaults) + _left_behind(layout, env)
    if not lapses:
        return []
    remedy = Remedy(variables={name: v for *_, each in lapses for name, v in each.items()})
    draft = spell(layout.command, layout.settings, [(layout.launch, remedy)])
    return [
        layout.finding(
            ignored_setting.NAME,
            layout.ranks,
            f"{wording.shorten(lapses[0][0].partition(' (')[0], 70)} would have no effect",
            " ".join(f"{setting}: {reason}." for setting, reason, _ in lapses),
            fix_from(layout, draft, "do what was meant") or [Fix("Remove it")],
            is_problem=False,
        )
    ]
