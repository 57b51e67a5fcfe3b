/* The guard's tripwire: do the threads that the ranks will start fit the CPUs that they may use?
   Only rank 0 asks. If they may not, guard/verdict.py decides, and words the one warning. */
#include <dirent.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "probe.h"

enum { PATIENCE_MS = 10000, MOST_WRAPPERS = 8 };

typedef struct {
    uint64_t words[MASK_WORDS];
} mask;

static const struct pool {
    const char *file, *variables[4];
    bool fills_mask, keeps_to_mask;
} pools[] = GUARDED_POOLS;

static mask launch_mask; /* before OpenMP narrows the main thread's */
static struct library_facts library = {.yields = -1};
static pid_t started_pid; /* this process, once MPI or Kokkos has started in it */
static bool has_tripped;

static mask mask_of(pid_t tid) {
    mask found = {{0}};
    sched_getaffinity(tid, sizeof found, (cpu_set_t *)&found);
    return found;
}

static long size_of(const mask *cpus) { return CPU_COUNT_S(sizeof *cpus, (const cpu_set_t *)cpus); }

static bool is_inside(const mask *inner, const mask *outer) {
    for (int i = 0; i < MASK_WORDS; i++)
        if (inner->words[i] & ~outer->words[i]) return false;
    return size_of(inner) > 0;
}

static void widen(mask *cpus, mask by) {
    for (int i = 0; i < MASK_WORDS; i++) cpus->words[i] |= by.words[i];
}

bool guard_is_on(void) {
    return getenv(GUARD_VARIABLE) && !getenv(RUN_VARIABLE) && strcasecmp(getenv(GUARD_OFF_VARIABLE) ?: "", "all");
}

static long threads_of(const char *path) {
    const char *name = strrchr(path, '/') ?: path;
    for (const struct pool *pool = pools; pool < pools + COUNT(pools); pool++) {
        if (!strstr(name, pool->file) || strstr(path, "-serial/")) continue;
        long cpus = size_of(&launch_mask), asked = 0;
        for (size_t i = 0; i < COUNT(pool->variables) && pool->variables[i] && asked < 1; i++) asked = number_in(pool->variables[i]);
        if (asked < 1) return pool->fills_mask ? cpus : 1;
        return pool->keeps_to_mask && asked > cpus ? cpus : asked;
    }
    return 0;
}

static int find_largest_pool(struct dl_phdr_info *info, size_t size, void *largest) {
    (void)size;
    long threads = threads_of(info->dlpi_name);
    if (threads > *(long *)largest) *(long *)largest = threads;
    return 0;
}

/* Calls `visit` with each thread of a process, or with each child of those threads. */
static void for_each(pid_t pid, bool children, void (*visit)(pid_t, void *), void *data) {
    char path[320], list[8192];
    snprintf(path, sizeof path, "/proc/%d/task", pid);
    DIR *tasks = opendir(path);
    for (struct dirent *task; tasks && (task = readdir(tasks));) {
        if (atoi(task->d_name) && !children) visit(atoi(task->d_name), data);
        snprintf(path, sizeof path, "/proc/%d/task/%s/children", pid, task->d_name);
        if (!atoi(task->d_name) || !children || read_file(path, list, sizeof list) <= 0) continue;
        long child;
        for (char *at = list; (child = strtol(at, &at, 10)) > 0;) visit((pid_t)child, data);
    }
    if (tasks) closedir(tasks);
}

static void add_thread(pid_t tid, void *cpus) { widen(cpus, mask_of(tid)); }

struct crowd {
    mask present;
    long in_launch_mask, in_present_mask;
};

static void add_sibling(pid_t pid, void *data) {
    struct crowd *crowd = data;
    mask theirs = mask_of(pid);
    crowd->in_launch_mask += is_inside(&theirs, &launch_mask);
    crowd->in_present_mask += is_inside(&theirs, &crowd->present);
}

/* The launcher or its daemon: the nearest ancestor that is no part of this rank. */
static pid_t starter(void) {
    char path[40], stat[1024];
    pid_t pid = getppid();
    for (int depth = 0; depth < MOST_WRAPPERS && has_same_rank(pid); depth++) {
        snprintf(path, sizeof path, "/proc/%d/stat", pid);
        if (read_file(path, stat, sizeof stat) <= 0 || sscanf(strrchr(stat, ')') ?: "", ") %*c %d", &pid) != 1) break;
    }
    return pid;
}

static long clamped(long count, long most) { return count < 1 ? 1 : count < most ? count : most; }

/* Ranks are counted as processes. A variable only caps that count, so a stale one misleads no one. */
static bool fits(void) {
    long threads = 1, most = local_ranks() ?: 1, quota = quota_cpus();
    struct crowd crowd = {.present = mask_of(getpid())};
    for_each(getpid(), false, add_thread, &launch_mask);
    dl_iterate_phdr(find_largest_pool, &threads);
    pid_t daemon = carries_rank() ? starter() : 0;
    if (daemon) for_each(daemon, true, add_sibling, &crowd);
    long cpus = size_of(&launch_mask), node = daemon && cpus_of(daemon) > cpus ? cpus_of(daemon) : cpus;
    long ranks = daemon ? most : 1, sharing = clamped(crowd.in_launch_mask, ranks);
    if (ranks * threads > quota && node > quota) return false;
    if (size_of(&crowd.present) < cpus && clamped(crowd.in_present_mask, ranks) > size_of(&crowd.present)) return false;
    return sharing * threads <= cpus || (threads == 1 && library.yields == 1 && cpus == node);
}

/* It waits, because the judge reads these ranks, and a launcher would wait for its stderr anyway. */
static void ask_for_verdict(void) {
    char python[4096], pid[16], yields[16], cpus[2 * sizeof launch_mask + 1], *env[] = {NULL, NULL};
    read_ticket(GUARD_VARIABLE, INTERPRETER, python, sizeof python);
    snprintf(pid, sizeof pid, "%d", getpid());
    snprintf(yields, sizeof yields, "%d", library.yields);
    for (size_t i = 0; i < sizeof launch_mask; i++) sprintf(cpus + 2 * i, "%02x", ((uint8_t *)&launch_mask)[i]);
    for (char **entry = environ; *entry; entry++)
        if (!strncmp(*entry, "LD_LIBRARY_PATH=", 16)) env[0] = *entry;
    char *argv[] = {python, "-ISB", "-c", GUARD_BOOTSTRAP, "mpiwhy-guard", getenv(GUARD_VARIABLE), pid, cpus, yields, library.version, NULL};
    pid_t judge;
    if (posix_spawn(&judge, python, NULL, NULL, argv, env)) return;
    for (int waited_ms = 0; waitpid(judge, NULL, WNOHANG) == 0; waited_ms++, pause_briefly())
        if (waited_ms == PATIENCE_MS) kill(judge, SIGKILL);
}

static void check(void) {
    static bool is_busy;
    if (has_tripped || __atomic_exchange_n(&is_busy, true, __ATOMIC_ACQUIRE)) return;
    if ((has_tripped = !fits())) ask_for_verdict();
    __atomic_store_n(&is_busy, false, __ATOMIC_RELEASE);
}

/* `path` is that of an object which is about to run its constructors. Python programs load their
   pools after MPI has started. */
void guard_sees_object(const char *path) {
    if (!size_of(&launch_mask) && guard_is_on()) launch_mask = mask_of(0);
    if (started_pid && threads_of(path) > 1 && started_pid == getpid()) check();
}

void guard_sees_start(const void *real_init) {
    if (!guard_is_on() || launched_rank() > 0) return;
    if (real_init) read_library_facts(real_init, &library);
    if (strstr(library.version, "Intel(R)") || number_in("MPIR_CVAR_CH4_PROGRESS_THROTTLE")) library.yields = 1;
    started_pid = getpid();
    check();
}

/* As a Kokkos tool. With no kernel hook, Kokkos adds no fence. */
EXPORT void kokkosp_init_library(int sequence, uint64_t version, uint32_t device_count, void *devices) {
    (void)sequence, (void)version, (void)device_count, (void)devices;
    KEEP_ERRNO;
    guard_sees_start(NULL);
}
