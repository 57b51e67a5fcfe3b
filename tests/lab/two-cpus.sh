#!/bin/bash
# Usage: two-cpus.sh FIRST SECOND COMMAND...
# Runs COMMAND on what looks like a machine with only these CPUs, a core each. Launchers bind by what
# /sys shows and ignore a mask, so a mask alone would not do. Without root it takes a user namespace.
set -euo pipefail
if [[ $1 != --inside ]]; then
    ((EUID == 0)) || as_user=(--map-current-user --keep-caps)
    exec unshare "${as_user[@]}" --mount bash "$0" --inside "$@"
fi
cpus=("$2" "$3") list=$2,$3; shift 3

mask_of() {
    local cpu word words=()
    for ((word = 0; word <= cpus[1] / 32; word++)); do words[word]=0; done
    for cpu; do ((words[cpu / 32] |= 1 << cpu % 32)); done
    for ((word = ${#words[@]} - 1; word > 0; word--)); do printf %08x, "${words[word]}"; done
    printf '%08x\n' "${words[0]}"
}

both=$(mask_of "${cpus[@]}") system=/sys/devices/system
mount -t tmpfs -o mode=755 tmpfs $system/cpu
for name in online possible present; do echo "$list" >$system/cpu/$name; done
for cpu in "${cpus[@]}"; do
    mkdir -p "$system/cpu/cpu$cpu/topology"
    for fact in "core_id $cpu" "physical_package_id 0" {thread_siblings,core_cpus}{"_list $cpu"," $(mask_of "$cpu")"} \
        {core_siblings,package_cpus}{"_list $list"," $both"}; do
        echo "${fact#* }" >"$system/cpu/cpu$cpu/topology/${fact%% *}"
    done
done
if [[ -d $system/node ]]; then
    memory=$(<$system/node/node0/meminfo)
    mount -t tmpfs -o mode=755 tmpfs $system/node
    mkdir $system/node/node0
    for fact in {online,possible}" 0" "node0/cpulist $list" "node0/cpumap $both" "node0/distance 10" "node0/meminfo $memory"; do
        echo "${fact#* }" >"$system/node/${fact%% *}"
    done
fi
((EUID == 0)) || set -- setpriv --inh-caps=-all --ambient-caps=-all "$@"
exec taskset -c "$list" "$@"
