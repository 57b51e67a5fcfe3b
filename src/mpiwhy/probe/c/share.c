/* A rank's share of its node's CPUs, from what is known before the program runs. */
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "probe.h"

long number_in(const char *variable) { return atol(getenv(variable) ?: "0"); }

/* From a list such as `4(x2),3`. */
static long slurm_tasks_here(void) {
    const char *at = getenv("SLURM_STEP_TASKS_PER_NODE");
    for (long node = number_in("SLURM_NODEID"); at && *at; at = strchr(at, ','), at += at != NULL) {
        long tasks = 0, nodes = 1;
        sscanf(at, "%ld(x%ld)", &tasks, &nodes);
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

long cpus_of(pid_t pid) {
    uint64_t mask[MASK_WORDS];
    return sched_getaffinity(pid, sizeof mask, (cpu_set_t *)mask) ? 0 : CPU_COUNT_S(sizeof mask, (cpu_set_t *)mask);
}

static long read_number(const char *directory, const char *name, long *second) {
    char path[PATH_MAX + 32], text[64];
    long first = 0;
    snprintf(path, sizeof path, "%s/%s", directory, name);
    if (read_file(path, text, sizeof text) > 0) sscanf(text, "%ld %ld", &first, second);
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

static long smaller(long a, long b) { return a > 0 && a < b ? a : b; }

/* What all the node's ranks have between them: the launcher's CPUs, as far as Slurm and a quota go. */
long node_cpus(void) {
    long own = cpus_of(0), parent = cpus_of(getppid());
    return smaller(quota_cpus(), smaller(number_in("SLURM_CPUS_ON_NODE"), parent > own ? parent : own));
}
