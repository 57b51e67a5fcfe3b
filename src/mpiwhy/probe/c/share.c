/* How many ranks a node has, and how many CPUs they may use. */
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "probe.h"

/* From a list such as `4(x2),3`. */
static long slurm_tasks_here(void) {
    const char *at = setting("SLURM_STEP_TASKS_PER_NODE");
    for (long node = number_in("SLURM_NODEID"); at && *at; at = strchr(at, ','), at += at != NULL) {
        long tasks = next_number(&at), nodes = strncmp(at, "(x", 2) ? 1 : next_number(&(const char *){at + 2});
        if ((node -= nodes) < 0) return tasks;
    }
    return 0;
}

/* 0 if no launcher says. Daemons that run as a Slurm step pass its variables on, so those come last. */
long local_ranks(void) {
    static const char *const variables[] = LOCAL_SIZE_VARIABLES;
    for (size_t i = 0; i < COUNT(variables); i++)
        if (number_in(variables[i]) > 0) return number_in(variables[i]);
    return slurm_tasks_here();
}

long count_cpus(const uint64_t mask[MASK_WORDS]) {
    long count = 0;
    for (int cpu = 0; cpu < 64 * MASK_WORDS; cpu++) count += mask[cpu / 64] >> cpu % 64 & 1;
    return count;
}

long cpus_of(pid_t pid) {
    uint64_t mask[MASK_WORDS];
    read_mask(pid, mask);
    return count_cpus(mask);
}

static long read_number(const char *directory, const char *name, long *second) {
    char path[PATH_MAX + 32], text[64];
    const char *at = text;
    snprintf(path, sizeof path, "%s/%s", directory, name);
    if (read_file(path, text, sizeof text) <= 0) return 0;
    long first = next_number(&at); /* 0 for `max` and for -1 */
    *second = next_number(&at);
    return first;
}

/* The tightest quota above this process, in whole CPUs and at least one; LONG_MAX if there is none. */
long quota_cpus(void) {
    char cgroups[4096], directory[PATH_MAX];
    long least = LONG_MAX;
    if (read_file("/proc/self/cgroup", cgroups, sizeof cgroups) <= 0) return least;
    const char *v1 = strstr(cgroups, ":cpu:") ?: strstr(cgroups, ":cpu,"), *line = v1 ?: strstr(cgroups, "0::");
    const char *path = line ? strchr(line, '/') : NULL;
    if (!path) return least;
    snprintf(directory, sizeof directory, "/sys/fs/cgroup%s%.*s", v1 ? "/cpu" : "", (int)strcspn(path, "\n"), path);
    for (; strlen(directory) >= strlen("/sys/fs/cgroup"); *strrchr(directory, '/') = 0) {
        long period = 0, unused, quota = read_number(directory, v1 ? "cpu.cfs_quota_us" : "cpu.max", &period);
        if (v1 && quota > 0) period = read_number(directory, "cpu.cfs_period_us", &unused);
        if (quota > 0 && period > 0 && quota / period < least) least = quota / period ?: 1;
    }
    return least;
}
