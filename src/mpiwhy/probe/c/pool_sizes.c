/* Under --cure, sizes thread pools to the rank's share, and keeps new threads out of a pinned mask. */
#include <dlfcn.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "probe.h"

static uint32_t size_given;

/* Pools read their size in constructors that run before the probe's; see __gmon_start__. */
void size_pools(void) {
    static const char *const variables[] = POOL_SIZE_VARIABLES;
    static bool is_done;
    if (is_done || !environ) return;
    is_done = true;
    if (!has_option(OPTION_CURE, NULL) || !carries_rank() || has_same_rank(getppid())) return;
    long share = node_cpus() / (local_ranks() ?: 1) ?: 1;
    if (share >= cpus_of(0)) return; /* a pool takes its size from the mask by itself */
    char size[24];
    snprintf(size, sizeof size, "%ld", share);
    if (!getenv(variables[0])) size_given = (uint32_t)share;
    __typeof__(setenv) *set = dlsym(RTLD_NEXT, "setenv"); /* bash has its own, which is not ready yet */
    for (size_t i = 0; size_given && i < COUNT(variables); i++) set(variables[i], size, 0);
}

uint32_t pool_size_given(void) { return size_given; }

/* A thread or a child that a pinned caller starts would inherit its one core. */
void leave_pinned_mask(void) {
    uint64_t mask[MASK_WORDS];
    if (!record || !record->control.is_pinned || sched_getaffinity(0, sizeof mask, (cpu_set_t *)mask)) return;
    if (!memcmp(mask, record->control.pinned, sizeof mask)) sched_setaffinity(0, sizeof mask, (cpu_set_t *)record->control.wide);
}
