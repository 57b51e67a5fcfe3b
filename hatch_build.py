"""Compiles the probe and the command into the wheel. Neither has a Python ABI, so one wheel
serves every Python."""

import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ProbeHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sys.path.insert(0, str(Path(self.root, "src")))
        from mpiwhy.entry import build as entry
        from mpiwhy.probe import build as probe

        probe.build()
        self._scratch = tempfile.TemporaryDirectory()  # it must last until the wheel is written
        entry.build(command := f"{self._scratch.name}/mpiwhy")
        script = str(entry.HERE / "mpiwhy-python")
        build_data["shared_scripts"] = {command: "mpiwhy", script: "mpiwhy-python"}
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
