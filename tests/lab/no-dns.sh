#!/bin/bash
# Usage: no-dns.sh COMMAND...        (as root, inside offline.sh)
# Runs COMMAND with a name server behind the dead-end interface, so each lookup takes a second.
exec unshare --mount bash -ec '
    ip neighbour add 10.99.0.53 lladdr 02:00:00:00:00:53 dev eth0
    etc=$(mktemp -d)
    printf "nameserver 10.99.0.53\noptions timeout:1 attempts:1\n" >"$etc/resolv.conf"
    printf "127.0.0.1 localhost %s\n" "$(hostname)" >"$etc/hosts"
    for file in resolv.conf hosts; do mount --bind "$etc/$file" "/etc/$file"; done
    rm -r "$etc"
    exec "$@"' -- "$@"
