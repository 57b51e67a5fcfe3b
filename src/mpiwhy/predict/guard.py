"""What rank 0 starts when the tripwire of probe/c/guard.c trips: one warning, or nothing."""

import os
import re
import sys

from mpiwhy import debug, wording
from mpiwhy.cpulist import format_mask, parse_cpus
from mpiwhy.libraries.thread_pools import GUARDED
from mpiwhy.linux import procfs
from mpiwhy.predict.inspection import inspect
from mpiwhy.probe import GUARD_OFF_VARIABLE
from mpiwhy.rules.finding import Finding
from mpiwhy.rules.registry import PAGES


def warning(findings: list[Finding], switched_off: str) -> str:
    off = set(re.split(r"[\s,;:]+", switched_off.strip().lower().replace("_", "-"))) - {""}
    problems = [f for f in findings if f.severity == "problem" and not off & {f.rule, "all"}]
    if not problems:
        return ""
    first = problems[0]
    lines = [
        f"mpiwhy: warning, {first.rule}: {first.summary} ({first.where[0].hosts[0]}).",
        f"  {first.why}",
    ]
    for fix in first.fixes[:1]:
        lines.append(f"  Fix: {fix.title}" + (":" if fix.argv else "."))
        lines += [f"       {wording.shell_line(fix.argv, fix.env)}"] if fix.argv else []
    unknown = wording.series(sorted(off - PAGES.keys()))
    lines.append(
        f"  This is a prediction. {GUARD_OFF_VARIABLE}={first.rule} turns it off"
        + (f"; `{unknown}` names no check." if unknown else ".")
    )
    return "".join(f"{wording.printable(line)}\n" for line in lines)


def main(pid: str, mask: str, pool_sizes: str, yields: str, library_text: str) -> None:
    try:
        launched = parse_cpus(format_mask(bytes.fromhex(mask)))
        sizes = dict(zip(GUARDED.values(), map(int, pool_sizes.split()), strict=True))
        known = {pool: size for pool, size in sizes.items() if size}
        findings = inspect(
            int(pid), launched, known, {"0": False, "1": True}.get(yields), library_text
        )
        debug.note(f"the guard predicts: {[each.rule for each in findings] or 'nothing'}")
        text = warning(findings, procfs.environ(int(pid)).get(GUARD_OFF_VARIABLE, ""))
        os.write(sys.stderr.fileno(), text.encode())  # in one piece, between other ranks' lines
    except (
        Exception
    ) as error:  # a guard that cannot judge says nothing: every job on a site runs it
        debug.note_traceback(error)
    finally:
        os._exit(0)
