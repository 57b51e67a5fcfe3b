#!/bin/sh
# flood.sh LINES: one warning, again and again, each time in two writes.
for _ in $(seq "$1"); do
    printf 'warning: pid %d ' $$
    echo 'found the queue full'
done >&2
