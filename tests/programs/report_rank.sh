#!/bin/sh
# Usage: report_rank.sh FOLDER ARGUMENTS...   Leaves its arguments, variables and masks in FOLDER.
read -r host </proc/sys/kernel/hostname
folder=$1
shift
{
    printf '%s\0' "HOST=$host" "ARGUMENTS=$*"
    pid=$$ line=
    while [ "$pid" -gt 1 ] && read -r _ _ _ parent _ <"/proc/$pid/stat"; do
        line="$line $pid" pid=$parent
    done
    printf 'ANCESTRY=%s\0' "$line"
    while read -r key value; do
        [ "$key" = Cpus_allowed_list: ] && printf 'REAL_CPUS=%s\0' "$value"
    done </proc/$$/status
    cat /proc/$$/environ
} >"$folder/rank.$host.$$"
