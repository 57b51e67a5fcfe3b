#!/bin/bash
# Usage: memory.sh LIMIT COMMAND...        (as root, with cgroup v1)
# Runs COMMAND with so much memory, such as 300M, and returns its exit code.
set -eu
own=$(sed -n 's/^[0-9]*:memory://p' /proc/self/cgroup)
group=$(mktemp -d "/sys/fs/cgroup/memory$own/mpiwhy-test.XXXXXX")
trap 'until rmdir "$group" 2>/dev/null || ((++tries > 50)); do sleep 0.1; done' EXIT
tries=0
echo "$1" >"$group/memory.limit_in_bytes"
echo 0 >"$group/memory.swappiness"
shift
(echo $BASHPID >"$group/cgroup.procs" && exec "$@")
