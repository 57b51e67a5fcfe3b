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

enum { PATIENCE_MS = 10000, MOST_WRAPPERS = 8, MOST_SIBLINGS = 512 };

typedef struct {
    uint64_t words[MASK_WORDS];
} mask;

static const struct pool {
    const char *file, *variables[4];
    bool fills_mask, keeps_to_mask;
} pools[] = GUARDED_POOLS;

enum { GOMP }; /* the first of them */

static long pool_sizes[COUNT(pools)];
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

/* A pool takes its size from the variables as it is loaded; the program may change them later. */
static long note_pool(const char *path) {
    const char *name = strrchr(path, '/') ?: path;
    for (size_t at = 0; at < COUNT(pools); at++) {
        const struct pool *pool = &pools[at];
        if (!strstr(name, pool->file) || strstr(path, "-serial/")) continue;
        long cpus = size_of(&launch_mask), asked = 0;
        for (size_t i = 0; i < COUNT(pool->variables) && pool->variables[i] && asked < 1; i++) asked = number_in(pool->variables[i]);
        if (asked < 1) asked = pool->fills_mask ? cpus : 1;
        if (!pool_sizes[at]) pool_sizes[at] = pool->keeps_to_mask && asked > cpus ? cpus : asked;
        return pool_sizes[at];
    }
    return 0;
}

static int note_listed(struct dl_phdr_info *info, size_t size, void *gomp_path) {
    (void)size;
    if (note_pool(info->dlpi_name) && strstr(info->dlpi_name, pools[GOMP].file)) *(const char **)gomp_path = info->dlpi_name;
    return 0;
}

/* Only libgomp answers without starting its threads. It knows what the program asked for, and the
   places from which it narrowed the main thread's mask. */
static void ask_libgomp(const char *path) {
    int (*threads)(void) = symbol_in(path, "omp_get_max_threads"), (*places)(void) = symbol_in(path, "omp_get_num_places");
    void (*place_cpus)(int, int *) = symbol_in(path, "omp_get_place_proc_ids");
    int (*place_size)(int) = symbol_in(path, "omp_get_place_num_procs"), cpus[64 * MASK_WORDS];
    if (threads && !getenv("KOKKOS_NUM_THREADS")) pool_sizes[GOMP] = threads();
    for (int place = 0; places && place_cpus && place_size && place < places(); place++) {
        if (place_size(place) > (int)COUNT(cpus)) continue;
        place_cpus(place, cpus);
        for (int i = 0; i < place_size(place); i++)
            if (cpus[i] < 64 * MASK_WORDS) launch_mask.words[cpus[i] / 64] |= 1ULL << cpus[i] % 64;
    }
}

static long largest_pool(bool all_have_started) {
    const char *gomp_path = NULL;
    long largest = 1;
    dl_iterate_phdr(note_listed, &gomp_path);
    if (gomp_path && all_have_started) ask_libgomp(gomp_path);
    for (size_t at = 0; at < COUNT(pools); at++) largest = pool_sizes[at] > largest ? pool_sizes[at] : largest;
    return largest;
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

struct siblings {
    size_t count;
    mask masks[MOST_SIBLINGS];
};

static void add_sibling(pid_t pid, void *data) {
    struct siblings *siblings = data;
    if (siblings->count < MOST_SIBLINGS) siblings->masks[siblings->count++] = mask_of(pid);
}

/* Ranks are counted as processes. A variable only caps that count, so a stale one misleads no one. */
static long ranks_inside(const mask *cpus, const struct siblings *siblings, long most) {
    long count = 0;
    for (size_t i = 0; i < siblings->count; i++) count += is_inside(&siblings->masks[i], cpus);
    return count < 1 ? 1 : count < most ? count : most;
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

static bool fits(bool all_have_started) {
    static struct siblings siblings;
    for_each(getpid(), false, add_thread, &launch_mask);
    long threads = largest_pool(all_have_started), quota = quota_cpus(), cpus = size_of(&launch_mask);
    pid_t daemon = carries_rank() ? starter() : 0;
    siblings.count = 0;
    if (daemon) for_each(daemon, true, add_sibling, &siblings);
    long node = daemon && cpus_of(daemon) > cpus ? cpus_of(daemon) : cpus, ranks = daemon ? local_ranks() ?: 1 : 1;
    if (ranks * threads > quota && node > quota) return false;
    for (const mask *each = siblings.masks; each < siblings.masks + siblings.count; each++)
        if (size_of(each) && size_of(each) < node && ranks_inside(each, &siblings, ranks) > size_of(each)) return false;
    return ranks_inside(&launch_mask, &siblings, ranks) * threads <= cpus || (threads == 1 && library.yields == 1);
}

/* It waits, because the judge reads these ranks, and a launcher would wait for its stderr anyway. */
static void ask_for_verdict(void) {
    char python[4096], sizes[24 * COUNT(pools)] = "", pid[16], yields[16], cpus[2 * sizeof launch_mask + 1];
    read_ticket(GUARD_VARIABLE, INTERPRETER, python, sizeof python);
    snprintf(pid, sizeof pid, "%d", getpid());
    snprintf(yields, sizeof yields, "%d", library.yields);
    for (size_t i = 0; i < sizeof launch_mask; i++) sprintf(cpus + 2 * i, "%02x", ((uint8_t *)&launch_mask)[i]);
    for (size_t at = 0; at < COUNT(pools); at++) sprintf(sizes + strlen(sizes), "%ld ", pool_sizes[at]);
    char *env[] = {interpreter_setting(), NULL};
    char *argv[] = {python, "-ISB", "-c", GUARD_BOOTSTRAP, "mpiwhy-guard", getenv(GUARD_VARIABLE), pid, cpus, sizes, yields, library.version, NULL};
    pid_t judge;
    if (posix_spawn(&judge, python, NULL, NULL, argv, env)) return;
    for (int waited_ms = 0; waitpid(judge, NULL, WNOHANG) == 0; waited_ms++, pause_briefly())
        if (waited_ms == PATIENCE_MS) kill(judge, SIGKILL);
}

static void check(bool all_have_started) {
    static bool is_busy;
    if (has_tripped || __atomic_exchange_n(&is_busy, true, __ATOMIC_ACQUIRE)) return;
    if ((has_tripped = !fits(all_have_started))) ask_for_verdict();
    __atomic_store_n(&is_busy, false, __ATOMIC_RELEASE);
}

/* `path` is that of an object which is about to run its constructors. Python programs load their
   pools after MPI has started. */
void guard_sees_object(const char *path) {
    if (!size_of(&launch_mask) && guard_is_on()) launch_mask = mask_of(0);
    if (guard_is_on() && note_pool(path) > 1 && started_pid == getpid()) check(false);
}

void guard_sees_start(const void *real_init) {
    if (!guard_is_on() || launched_rank() > 0) return;
    if (getenv("PMI_SPAWNED") || getenv("OMPI_PARENT_PORT")) return; /* one warning to a launch */
    if (real_init) read_library_facts(real_init, &library);
    if (strstr(library.version, "Intel(R)") || number_in("MPIR_CVAR_CH4_PROGRESS_THROTTLE")) library.yields = 1;
    started_pid = getpid();
    check(true);
}

/* As a Kokkos tool. With no kernel hook, Kokkos adds no fence. */
EXPORT void kokkosp_init_library(int sequence, uint64_t version, uint32_t device_count, void *devices) {
    (void)sequence, (void)version, (void)device_count, (void)devices;
    KEEP_ERRNO;
    guard_sees_start(NULL);
}
