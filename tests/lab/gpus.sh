#!/bin/bash
# Usage: gpus.sh VENDOR COUNT[,WORD...] COMMAND...        (as root; VENDOR is nvidia or amd)
# Runs COMMAND where /dev, /proc and /sys show make-believe GPUs and two network cards, which
# tests/programs/gpu_work.c can use. For nvidia, LD_LIBRARY_PATH must lead to a libnvidia-ml.so.1.
# With the word `numa`, each of two CPUs is a NUMA node, and the first GPU and card are near the
# second. With `sockets`, each is near one of the machine's own two NUMA nodes, in order.
# Other words become files in /dev/lab, which tests/programs/libnvidia_ml.c obeys.
set -euo pipefail
[[ $1 == --inside ]] || exec unshare --mount bash "$0" --inside "$@"
vendor=$2; IFS=, read -ra words <<<"$3"; shift 3
IFS=,- read -r first second < /sys/devices/system/cpu/online
near=("$first,$second" "$first,$second")
put() { mkdir -p "${1%/*}"; printf '%s\n' "${@:2}" >"$1"; }

# Covers a folder with a copy that can be written.
cover() {
    local copy name; copy=$(mktemp -d)
    mount -t tmpfs -o mode=755 tmpfs "$copy"
    cp -ax "$1/." "$copy" 2>/dev/null || true  # some files of sysfs cannot be read
    for name in "${@:2}"; do mount --rbind "$1/$name" "$copy/$name"; done
    mount --move "$copy" "$1"
    rmdir "$copy"
}

# device BUS_ID CLASS VENDOR CPUS
device() {
    local fact
    for fact in "class $2" "vendor $3" "device 0x740f" "local_cpulist $4"; do
        put "/sys/bus/pci/devices/$1/${fact%% *}" "${fact#* }"
    done
}

cover /dev shm pts
cover /sys/class
for folder in /sys/bus/pci/{devices,drivers} /proc/driver; do mount -t tmpfs tmpfs $folder; done
for word in "${words[@]:1}"; do put "/dev/lab/$word"; done
[[ ! -e /dev/lab/sockets ]] || mapfile -t near < <(cat /sys/devices/system/node/node[01]/cpulist)
if [[ -e /dev/lab/numa ]]; then
    nodes=/sys/devices/system/node near=("$second" "$first") memory=$(<$nodes/node0/meminfo)
    mount -t tmpfs tmpfs $nodes
    put $nodes/online 0-1
    put $nodes/node0/cpulist "$first"; put $nodes/node1/cpulist "$second"
    put $nodes/node0/cpumap "$(printf %x $((1 << first)))"; put $nodes/node1/cpumap "$(printf %x $((1 << second)))"
    put $nodes/node0/meminfo "$memory"; put $nodes/node1/meminfo "${memory//Node 0/Node 1}"
fi

for ((i = 0; i < words[0]; i++)); do
    bus_id=0000:4$((i + 1)):00.0
    mkdir -p /dev/lab/$i
    if [[ $vendor == nvidia ]]; then
        device $bus_id 0x030200 0x10de "${near[i % 2]}"
        touch /dev/nvidia{$i,ctl,-uvm}
        put /proc/driver/nvidia/gpus/$bus_id/information $'Model: \t\t Lab GPU' $'Device Minor: \t '$i
    else
        device $bus_id 0x038000 0x1002 "${near[i % 2]}"
        mkdir -p /sys/bus/pci/{drivers/amdgpu,devices/$bus_id/drm/renderD$((128 + i))} /sys/class/kfd/kfd/proc
        ln -s ../../devices/$bus_id /sys/bus/pci/drivers/amdgpu
        put /sys/bus/pci/devices/$bus_id/gpu_busy_percent 0
        put /dev/kfd; put /dev/dri/renderD$((128 + i))
        put /sys/class/kfd/kfd/topology/nodes/$((i + 1))/gpu_id $((7000 + i))
        put /sys/class/kfd/kfd/topology/nodes/$((i + 1))/properties "simd_count 440" "location_id $((0x41 + i << 8))" "domain 0"
    fi
done
for i in 0 1; do
    device 0000:8$i:00.0 0x020700 0x15b3 "${near[i]}"
    put /sys/bus/pci/devices/0000:8$i:00.0/infiniband/mlx5_$i/ports/1/state "4: ACTIVE"
    put /sys/class/infiniband_verbs/uverbs$i/ibdev mlx5_$i
    ln -s /sys/bus/pci/devices/0000:8$i:00.0 /sys/class/infiniband_verbs/uverbs$i/device
    put /dev/infiniband/uverbs$i
done
exec "$@"
