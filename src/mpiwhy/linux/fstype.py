"""What kind of file system a path is on, which says whether other nodes can see it."""

import os

from mpiwhy.linux import procfs


def file_system(path: str) -> str:
    path = os.path.join(os.path.realpath(path), "")
    found = (0, "")
    for mount in procfs.parse_mounts(procfs.read_text("/proc/self/mountinfo")):
        place = os.path.join(mount.place, "")
        if path.startswith(place) and len(place) >= found[0]:
            found = len(place), mount.kind
    return found[1]
