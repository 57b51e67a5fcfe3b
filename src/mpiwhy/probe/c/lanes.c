/* Threads: what started each one, and its scheduler counters at phase boundaries and at its end. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "probe.h"

/* Reading a thread's counters costs as much as starting it, so a shorter life does without. */
enum { BRIEF_NS = 1000000 };
enum { LOCK_TRIES = 1000 };

THREAD_LOCAL struct lane *my_lane;

static struct lane no_lane; /* takes the writes of threads that are not tracked */
static pthread_key_t end_of_thread;
static __typeof__(pthread_setspecific) *set_specific;

static pid_t own_tid(void) { return (pid_t)syscall(SYS_gettid); }

/* Null for a thread that has none, and for one that a fork left with its parent's. */
struct lane *own_lane(void) {
    struct lane *lane = my_lane;
    return lane && record && (uintptr_t)lane - (uintptr_t)record < sizeof *record && owns_record() ? lane : NULL;
}

static struct counters take_counters(struct lane *lane) {
    char path[64], text[80];
    const char *at = text;
    struct counters total = lane->retired;
    pid_t tid = lane->tid;
    if (!tid) return total;
    syscall(SYS_sched_getaffinity, tid, sizeof lane->mask, lane->mask);
    snprintf(path, sizeof path, "/proc/self/task/%d/schedstat", tid);
    if (read_file(path, text, sizeof text) > 0) {
        total.run_ns += (uint64_t)next_number(&at);
        total.queue_ns += (uint64_t)next_number(&at);
        total.slices += (uint64_t)next_number(&at);
    }
    return total;
}

static struct counters estimate_counters(struct lane *lane) {
    struct timespec ran = {0, 0};
    struct counters total = lane->retired;
    if (!total.slices) syscall(SYS_sched_getaffinity, 0, sizeof lane->mask, lane->mask);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &ran);
    total.run_ns += (uint64_t)ran.tv_nsec;
    total.slices++;
    return total;
}

void mark(enum moment moment) {
    if (!owns_record()) return;
    uint64_t now = now_ns();
    for (uint32_t i = 0; i < record->header.lanes_used; i++)
        record->lanes[i].marks[moment] = take_counters(&record->lanes[i]);
    __atomic_store_n(&record->header.at_ns[moment], now, __ATOMIC_RELEASE);
}

static void retire(void *unused) {
    (void)unused;
    KEEP_ERRNO;
    struct lane *lane = own_lane();
    my_lane = &no_lane;
    if (!lane) return;
    struct counters total = now_ns() - lane->asked_ns < BRIEF_NS ? estimate_counters(lane) : take_counters(lane);
    lane->tid = 0; /* first, so that the agent never adds this thread twice */
    __atomic_thread_fence(__ATOMIC_RELEASE);
    lane->retired = total;
    lane->call = lane->resting = lane->polling = 0;
    __atomic_store_n(&lane->taken, 0, __ATOMIC_RELEASE);
}

/* Before glibc 2.34 threads have a library of their own, which may be loaded late. */
void watch_thread_ends(const loaded_object *threads_library) {
    __typeof__(pthread_key_create) *create_key = symbol_in(threads_library, "pthread_key_create");
    if (!set_specific && create_key && create_key(&end_of_thread, retire) == 0)
        set_specific = symbol_in(threads_library, "pthread_setspecific");
}

static void occupy(struct lane *lane) {
    lane->tid = own_tid();
    my_lane = lane;
    if (set_specific) set_specific(end_of_thread, lane);
}

void open_main_lane(void) {
    struct lane *lane = &record->lanes[0];
    lane->origin = NO_ORIGIN;
    lane->taken = 1;
    lane->tid = own_pid();
    my_lane = own_tid() == own_pid() ? lane : NULL;
}

static uint32_t origin_of(uintptr_t entry) {
    uint32_t used = record->header.origins_used;
    for (uint32_t i = 0; i < used; i++)
        if (record->origins[i].entry == entry) return i;
    const struct object *object = object_at(entry);
    if (!object || used == MAX_ORIGINS) return NO_ORIGIN;
    struct origin *origin = &record->origins[used];
    origin->entry = entry;
    origin->offset = entry - object->base;
    copy_path(origin->path, path_of(object));
    record->header.origins_used++;
    return used;
}

/* It gives up rather than wait for ever, as the holder may be the code that a signal interrupted. */
static bool lock_lanes(void) {
    for (int try = 0; try < LOCK_TRIES; try++, syscall(SYS_sched_yield))
        if (!__atomic_exchange_n(&record->lanes_are_locked, 1, __ATOMIC_ACQUIRE)) return true;
    return false;
}

static struct lane *take_lane(uintptr_t entry) {
    struct lane *lane = NULL;
    if (!lock_lanes()) return NULL;
    uint32_t origin = origin_of(entry), used = record->header.lanes_used;
    for (uint32_t i = 1; i < used && !lane; i++)
        if (record->lanes[i].origin == origin && !__atomic_load_n(&record->lanes[i].taken, __ATOMIC_ACQUIRE))
            lane = &record->lanes[i];
    if (!lane && used < MAX_LANES) {
        lane = &record->lanes[used];
        lane->origin = origin;
        lane->born_ns = now_ns();
        __atomic_store_n(&record->header.lanes_used, used + 1, __ATOMIC_RELEASE);
    }
    if (lane) lane->taken = 1, lane->asked_ns = entry ? now_ns() : 0;
    else record->header.threads_untracked++;
    __atomic_store_n(&record->lanes_are_locked, 0, __ATOMIC_RELEASE);
    return lane;
}

/* For a thread that calls MPI and was not started through pthread_create below. */
struct lane *adopt_thread(void) {
    KEEP_ERRNO;
    if (!owns_record()) return &no_lane;
    if (own_tid() == own_pid()) return my_lane = &record->lanes[0];
    struct lane *lane = take_lane(0);
    if (lane) occupy(lane);
    else my_lane = &no_lane;
    return my_lane;
}

static void *run_thread(void *taken) {
    struct lane *lane = taken;
    occupy(lane);
    leave_pinned_mask();
    return lane->start(lane->argument);
}

/* Every std::thread starts in one function of libstdc++. Its argument is an object that begins
   with the owner's virtual table (two destructors, then the run method) and holds the callable. */
static uintptr_t owning_function(uintptr_t start, void *argument) {
    const struct object *object = object_at(start);
    uintptr_t state[2], run;
    if (!object || !strstr(path_of(object), "libstdc++.so")) return start;
    if (read_own_memory(state, (uintptr_t)argument, sizeof state) < sizeof state) return start;
    if ((object = object_at(state[1])) && object->code_start <= state[1] && state[1] < object->code_end) return state[1];
    return read_own_memory(&run, state[0] + 2 * sizeof run, sizeof run) == sizeof run ? run : start;
}

static struct lane *lane_for(void *(*start)(void *), void *argument) {
    KEEP_ERRNO;
    if (!owns_record() && !(launched_rank() >= 0 && open_record())) return NULL;
    struct lane *lane = take_lane(owning_function((uintptr_t)start, argument));
    if (lane) lane->start = start, lane->argument = argument;
    return lane;
}

HOOK(int, pthread_create, (pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument),
     struct lane *lane = lane_for(start, argument);
     if (!lane) return real(thread, attributes, start, argument);
     int error = real(thread, attributes, run_thread, lane);
     if (error) __atomic_store_n(&lane->taken, 0, __ATOMIC_RELEASE);
     return error)

struct hook *const thread_hooks[] = {&pthread_create_hook, NULL};
