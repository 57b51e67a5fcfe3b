"""On which NUMA nodes a process's own memory lies."""

import re
from collections import Counter

from mpiwhy.linux import procfs


def parse_numa_maps(text: bytes) -> dict[int, int]:
    """KiB by node. Files, shared memory and what was interleaved on purpose are left out."""
    kib: Counter[int] = Counter()
    for line in text.splitlines():
        if b" anon=" in line and b" file=" not in line and b" interleave" not in line:
            page = re.search(rb" kernelpagesize_kB=(\d+)", line)
            for node, pages in re.findall(rb" N(\d+)=(\d+)", line):
                kib[int(node)] += int(pages) * (int(page[1]) if page else 4)
    return dict(kib)


def memory_by_node(pid: int) -> dict[int, int]:
    """The kernel walks the page tables for this, so ask rarely."""
    return parse_numa_maps(procfs.read(f"/proc/{pid}/numa_maps"))
