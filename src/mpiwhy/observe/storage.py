"""What kind of file system a path is on, which says whether other nodes can see it."""

import os

from mpiwhy.observe import procfs


def file_system(path: str) -> str:
    path = os.path.join(os.path.realpath(path), "")
    found = (0, "")
    for line in procfs.text(procfs.read("/proc/self/mountinfo")).splitlines():
        mount, _, source = line.partition(" - ")
        place = os.path.join(mount.split()[4].replace("\\040", " "), "")
        if path.startswith(place) and len(place) >= found[0]:
            found = len(place), source.split()[0]
    return found[1]
