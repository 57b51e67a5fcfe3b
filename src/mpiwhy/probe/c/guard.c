/* The guard's quick test: do the threads that the ranks will start fit the CPUs that they may use?
   Only rank 0 asks. If they may not, predict/guard.py decides, and words the one warning. */
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <sys/wait.h>

#include "probe.h"

enum { PATIENCE_MS = 10000, MOST_WRAPPERS = 8, MOST_SIBLINGS = 512, MOST_VARIABLES = 8192 };

typedef struct {
    uint64_t words[MASK_WORDS];
} mask;

static const struct pool {
    const char *file, *variables[4];
    bool fills_mask, keeps_to_mask, has_serial_builds;
} pools[] = GUARDED_POOLS;

enum { GOMP }; /* the first of them */

bool guard_is_on;
static bool is_debugging;
static long pool_sizes[COUNT(pools)];
static bool has_new_pool;
static mask launch_mask; /* before OpenMP narrows the main thread's */
static char library_version[VERSION_BYTES];
static int library_yields = -1;
static pid_t started_pid; /* this process, once MPI or Kokkos has started in it */
static bool has_run_full_check;

/* Only libgomp answers without starting its threads. */
static struct {
    int (*threads)(void), (*places)(void), (*place_size)(int);
    void (*place_cpus)(int, int *);
    uint64_t code; /* the first bytes of `threads` */
} gomp;

static mask mask_of(pid_t tid) {
    mask found;
    read_mask(tid, found.words);
    return found;
}

static long size_of(const mask *cpus) {
    long count = 0;
    for (int cpu = 0; cpu < 64 * MASK_WORDS; cpu++) count += cpus->words[cpu / 64] >> cpu % 64 & 1;
    return count;
}

static bool is_inside(const mask *inner, const mask *outer) {
    for (int i = 0; i < MASK_WORDS; i++)
        if (inner->words[i] & ~outer->words[i]) return false;
    return size_of(inner) > 0;
}

static void widen(mask *cpus, mask by) {
    for (int i = 0; i < MASK_WORDS; i++) cpus->words[i] |= by.words[i];
}

void start_guard(void) {
    bool was_spawned = initial_value("PMI_SPAWNED") || initial_value("OMPI_PARENT_PORT"); /* one warning to a launch */
    guard_is_on = launched_rank() <= 0 && !was_spawned && strncasecmp(initial_value(GUARD_OFF_VARIABLE) ?: "", "all", sizeof "all");
    is_debugging = number_in(DEBUG_VARIABLE);
    launch_mask = mask_of(0);
}

/* A program can size a pool by setting a variable before it loads the library. Another thread may
   be freeing the environment meanwhile, so the kernel reads it, which cannot crash. */
static long number_now_in(const char *variable) {
    uintptr_t entries = (uintptr_t)environ, entry;
    size_t length = strlen(variable);
    for (int i = 0; i < MOST_VARIABLES && read_own_memory(&entry, entries + i * sizeof entry, sizeof entry); i++) {
        char text[64] = "";
        if (!entry) return 0;
        read_own_memory(text, entry, sizeof text - 1);
        if (!strncmp(text, variable, length) && text[length] == '=') return next_number(&(const char *){text + length + 1});
    }
    return number_in(variable);
}

static void note_pool(size_t at) {
    const struct pool *pool = &pools[at];
    long cpus = size_of(&launch_mask), asked = 0;
    for (size_t i = 0; i < COUNT(pool->variables) && pool->variables[i] && asked < 1; i++) asked = number_now_in(pool->variables[i]);
    if (asked < 1) asked = pool->fills_mask ? cpus : 1;
    pool_sizes[at] = pool->keeps_to_mask && asked > cpus ? cpus : asked;
    has_new_pool |= pool_sizes[at] > 1;
}

/* By the library's own name, since conda loads OpenBLAS as libblas.so.3 and libomp as libgomp.so.1. */
void guard_sees_object(const loaded_object *object) {
    const char *name = *soname_of(object) ? soname_of(object) : strrchr(object->dlpi_name, '/') ?: "";
    for (size_t at = 0; at < COUNT(pools); at++) {
        if (pool_sizes[at] || !strstr(name, pools[at].file)) continue;
        if (pools[at].has_serial_builds && !imports(object, "pthread_create")) continue;
        note_pool(at);
        if (at != GOMP) continue;
        gomp.threads = symbol_in(object, "omp_get_max_threads");
        read_own_memory(&gomp.code, (uintptr_t)gomp.threads, sizeof gomp.code);
        gomp.places = symbol_in(object, "omp_get_num_places");
        gomp.place_size = symbol_in(object, "omp_get_place_num_procs");
        gomp.place_cpus = symbol_in(object, "omp_get_place_proc_ids");
    }
}

/* It knows what the program asked for, and the places from which it narrowed the main thread's mask. */
static void ask_libgomp(void) {
    int cpus[64 * MASK_WORDS];
    uint64_t code = 0;
    if (!read_own_memory(&code, (uintptr_t)gomp.threads, sizeof code) || code != gomp.code) return; /* it was unloaded */
    if (!number_in("KOKKOS_NUM_THREADS")) pool_sizes[GOMP] = gomp.threads();
    for (int place = 0; gomp.places && gomp.place_cpus && gomp.place_size && place < gomp.places(); place++) {
        if (gomp.place_size(place) > (int)COUNT(cpus)) continue;
        gomp.place_cpus(place, cpus);
        for (int i = 0; i < gomp.place_size(place); i++)
            if (cpus[i] < 64 * MASK_WORDS) launch_mask.words[cpus[i] / 64] |= 1ULL << cpus[i] % 64;
    }
}

static long largest_pool(void) {
    long largest = 1;
    for (size_t at = 0; at < COUNT(pools); at++) largest = pool_sizes[at] > largest ? pool_sizes[at] : largest;
    return largest;
}

typedef void visitor(pid_t, void *);

static void for_each_child(pid_t pid, pid_t tid, visitor *visit, void *data) {
    char path[64], list[8192];
    snprintf(path, sizeof path, "/proc/%d/task/%d/children", pid, tid);
    if (read_file(path, list, sizeof list) <= 0) return;
    long child;
    for (const char *at = list; (child = next_number(&at)) > 0;) visit((pid_t)child, data);
}

/* Calls `visit` with each thread of a process, or with each child of those threads. */
static void for_each(pid_t pid, bool children, visitor *visit, void *data) {
    struct listing tasks = listing_of(pid, "task");
    for (pid_t tid; (tid = next_listed(&tasks));)
        if (children) for_each_child(pid, tid, visit, data);
        else visit(tid, data);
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
static pid_t launcher_pid(void) {
    char stat[1024];
    pid_t pid = (pid_t)syscall(SYS_getppid);
    for (int depth = 0; depth < MOST_WRAPPERS && has_same_rank(pid); depth++) {
        if (read_proc(pid, "stat", stat, sizeof stat) <= 0) break;
        pid = parent_in(stat);
    }
    return pid;
}

/* 0 if no launcher says. Daemons that run as a Slurm step pass its variables on, so those come last. */
static long local_ranks(void) {
    static const char *const variables[] = LOCAL_SIZE_VARIABLES;
    for (size_t i = 0; i < COUNT(variables); i++)
        if (number_in(variables[i]) > 0) return number_in(variables[i]);
    return slurm_tasks_here();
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
static long quota_cpus(void) {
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

static bool fits(void) {
    static struct siblings siblings;
    for_each(own_pid(), false, add_thread, &launch_mask);
    long threads = largest_pool(), quota = quota_cpus(), cpus = size_of(&launch_mask);
    pid_t daemon = launched_rank() >= 0 ? launcher_pid() : 0;
    siblings.count = 0;
    if (daemon) for_each(daemon, true, add_sibling, &siblings);
    mask daemon_mask = daemon ? mask_of(daemon) : launch_mask;
    long node = size_of(&daemon_mask) > cpus ? size_of(&daemon_mask) : cpus, ranks = daemon ? local_ranks() ?: 1 : 1;
    if (is_debugging) {
        char line[160];
        const char *form = "mpiwhy debug: the guard sees %ld ranks of %ld threads, on %ld of %ld CPUs\n";
        syscall(SYS_write, 2, line, snprintf(line, sizeof line, form, ranks, threads, cpus, node));
    }
    if (ranks * threads > quota && node > quota) return false;
    for (const mask *each = siblings.masks; each < siblings.masks + siblings.count; each++)
        if (size_of(each) && size_of(each) < node && ranks_inside(each, &siblings, ranks) > size_of(each)) return false;
    return ranks_inside(&launch_mask, &siblings, ranks) * threads <= cpus || (threads == 1 && library_yields == 1);
}

struct command {
    char **argv, **env;
};

static int exec_checker(void *data) {
    const struct command *command = data;
    set_signal_mask(0);
    return (int)syscall(SYS_execve, command->argv[0], command->argv, command->env);
}

/* A process between the rank and the checker, so that the rank gets no SIGCHLD and has no child that
   its own wait could find. It shares the rank's memory, as a fork can break a network card's. */
static int run_checker(void *command) {
    static char stack[8192] __attribute__((aligned(16)));
    reset_signal_actions();
    pid_t checker = clone(exec_checker, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, command);
    for (int waited_ms = 0; checker > 0 && syscall(SYS_wait4, checker, NULL, WNOHANG, NULL) == 0; waited_ms++, pause_briefly())
        if (waited_ms == PATIENCE_MS) syscall(SYS_kill, checker, SIGKILL);
    return 0;
}

/* It waits, because the checker reads these ranks, and a launcher would wait for its stderr anyway. */
static void run_full_check(void) {
    static char stack[16384] __attribute__((aligned(16)));
    char python[4096], sizes[24 * COUNT(pools)] = "", pid[16], yields[16], cpus[2 * sizeof launch_mask + 1];
    read_bootstrap_field(GUARD_VARIABLE, INTERPRETER, python, sizeof python);
    snprintf(pid, sizeof pid, "%d", own_pid());
    snprintf(yields, sizeof yields, "%d", library_yields);
    for (size_t i = 0; i < sizeof launch_mask; i++) snprintf(cpus + 2 * i, 3, "%02x", ((uint8_t *)&launch_mask)[i]);
    for (size_t at = 0; at < COUNT(pools); at++) snprintf(sizes + strlen(sizes), 24, "%ld ", pool_sizes[at]);
    char *env[] = {is_debugging ? DEBUG_VARIABLE "=1" : DEBUG_VARIABLE "=0", *interpreter_variables(), NULL};
    char *argv[] = {python, "-ISB", "-c", GUARD_BOOTSTRAP, "mpiwhy-guard", (char *)initial_value(GUARD_VARIABLE), pid, cpus, sizes, yields, library_version, NULL};
    uint64_t before = set_signal_mask(~0ULL);
    pid_t between = clone(run_checker, stack + sizeof stack, CLONE_VM, &(struct command){argv, env});
    if (between > 0) syscall(SYS_wait4, between, NULL, __WCLONE, NULL);
    set_signal_mask(before);
}

static void check(void) {
    static bool is_busy;
    if (has_run_full_check || __atomic_exchange_n(&is_busy, true, __ATOMIC_ACQUIRE)) return;
    has_new_pool = false;
    if ((has_run_full_check = !fits())) run_full_check();
    __atomic_store_n(&is_busy, false, __ATOMIC_RELEASE);
}

/* Python programs load their pools after MPI has started. */
void guard_sees_new_objects(void) {
    if (has_new_pool && started_pid == own_pid()) check();
}

/* Intel MPI decides by itself, unless it is told; see is_set_to_yield in libraries/mpi.py. */
static bool is_set_to_yield(void) {
    if (strstr(library_version, "Intel(R)")) return !initial_value("I_MPI_THREAD_YIELD") || number_in("I_MPI_THREAD_YIELD") > 1;
    return number_in("MPIR_CVAR_CH4_PROGRESS_THROTTLE");
}

/* `yields` is -1 if the library does not say. */
void guard_sees_start(const char *version, int yields) {
    if (*version) {
        snprintf(library_version, sizeof library_version, "%.*s", VERSION_BYTES - 1, version);
        library_yields = is_set_to_yield() ? 1 : yields;
    }
    started_pid = own_pid();
    ask_libgomp();
    check();
}

/* As a Kokkos tool. With no kernel hook, Kokkos adds no fence. */
EXPORT void kokkosp_init_library(int sequence, uint64_t version, uint32_t device_count, void *devices) {
    (void)sequence, (void)version, (void)device_count, (void)devices;
    KEEP_ERRNO;
    if (guard_is_on) guard_sees_start("", -1);
}
