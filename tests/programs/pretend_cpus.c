/* Preloaded into a launcher whose hwloc reads a made-up machine. It grants any mask, and writes it
 * to FOLDER/HOST.PID, where the rank finds it after the exec. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

int sched_setaffinity(pid_t pid, size_t size, const cpu_set_t *mask) {
    char host[256] = "", path[4096];
    gethostname(host, sizeof host - 1);
    snprintf(path, sizeof path, "%s/%s.%d", FOLDER, host, getpid());
    FILE *file = fopen(path, "w");
    if (!file) return -1;
    for (size_t cpu = 0; cpu < 8 * size; cpu++)
        if (CPU_ISSET_S(cpu, size, mask)) fprintf(file, "%zu,", cpu);
    return fclose(file);
}

int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *mask) {
    CPU_ZERO_S(size, mask);
    for (int cpu = 0; cpu < CPUS; cpu++) CPU_SET_S(cpu, size, mask);
    return 0;
}
