/* Threads: what started each one, and its scheduler counters at phase boundaries and at its end. */
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "probe.h"

__thread struct lane *my_lane;

static struct lane no_lane; /* takes the writes of threads that are not tracked */
static pthread_mutex_t lanes_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_key_t end_of_thread;
static bool has_key;

static pid_t own_tid(void) { return (pid_t)syscall(SYS_gettid); }

static struct counters take_counters(struct lane *lane) {
    char path[64], text[80];
    struct counters total = lane->retired, live;
    pid_t tid = lane->tid;
    if (!tid) return total;
    sched_getaffinity(tid, sizeof lane->mask, (cpu_set_t *)lane->mask);
    snprintf(path, sizeof path, "/proc/self/task/%d/schedstat", tid);
    if (read_file(path, text, sizeof text) > 0 &&
        sscanf(text, "%" SCNu64 " %" SCNu64 " %" SCNu64, &live.run_ns, &live.queue_ns, &live.slices) == 3) {
        total.run_ns += live.run_ns;
        total.queue_ns += live.queue_ns;
        total.slices += live.slices;
    }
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
    struct lane *lane = my_lane;
    my_lane = &no_lane;
    if (!lane || lane == &no_lane) return;
    struct counters total = take_counters(lane);
    lane->tid = 0; /* first, so that the agent never adds this thread twice */
    __atomic_thread_fence(__ATOMIC_RELEASE);
    lane->retired = total;
    lane->call = lane->resting = lane->polling = 0;
    __atomic_store_n(&lane->taken, 0, __ATOMIC_RELEASE);
}

static void occupy(struct lane *lane) {
    lane->tid = own_tid();
    my_lane = lane;
    if (has_key) pthread_setspecific(end_of_thread, lane);
}

void open_main_lane(void) {
    if (!has_key) has_key = pthread_key_create(&end_of_thread, retire) == 0;
    struct lane *lane = &record->lanes[0];
    lane->origin = NO_ORIGIN;
    lane->taken = 1;
    lane->tid = getpid();
    if (own_tid() == getpid()) my_lane = lane;
}

void forget_lanes(void) {
    my_lane = NULL;
    lanes_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

static uint32_t origin_of(const void *entry, const struct object *object) {
    uint32_t used = record->header.origins_used;
    for (uint32_t i = 0; i < used; i++)
        if (record->origins[i].entry == (uintptr_t)entry) return i;
    if (!object || used == MAX_ORIGINS) return NO_ORIGIN;
    struct origin *origin = &record->origins[used];
    origin->entry = (uintptr_t)entry;
    origin->offset = (uintptr_t)entry - object->base;
    strcpy(origin->path, path_that_fits(object->path));
    record->header.origins_used++;
    return used;
}

static struct lane *take_lane(const void *entry) {
    struct object object;
    bool found = find_object(entry, &object);
    struct lane *lane = NULL;
    pthread_mutex_lock(&lanes_lock);
    uint32_t origin = origin_of(entry, found ? &object : NULL), used = record->header.lanes_used;
    for (uint32_t i = 1; i < used && !lane; i++)
        if (record->lanes[i].origin == origin && !__atomic_load_n(&record->lanes[i].taken, __ATOMIC_ACQUIRE))
            lane = &record->lanes[i];
    if (!lane && used < MAX_LANES) {
        lane = &record->lanes[used];
        lane->origin = origin;
        lane->born_ns = now_ns();
        __atomic_store_n(&record->header.lanes_used, used + 1, __ATOMIC_RELEASE);
    }
    if (lane) lane->taken = 1;
    else record->header.threads_untracked++;
    pthread_mutex_unlock(&lanes_lock);
    return lane;
}

/* For a thread that calls MPI and was not started through pthread_create below. */
struct lane *adopt_thread(void) {
    KEEP_ERRNO;
    if (!record) return &no_lane;
    if (own_tid() == getpid()) return my_lane = &record->lanes[0];
    struct lane *lane = take_lane(NULL);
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

static bool is_code(const void *address) {
    struct object object;
    if (!find_object(address, &object)) return false;
    for (int i = 0; i < object.segment_count; i++) {
        const ElfW(Phdr) *segment = &object.segments[i];
        if (segment->p_type == PT_LOAD && (uintptr_t)address - object.base - segment->p_vaddr < segment->p_memsz)
            return segment->p_flags & PF_X;
    }
    return false;
}

/* Every std::thread starts in one function of libstdc++. Its argument is an object that begins
   with the owner's virtual table (two destructors, then the run method) and holds the callable. */
static const void *owning_function(void *(*start)(void *), void *argument) {
    struct object object;
    if (!argument || !find_object((void *)start, &object) || !strstr(object.path, "libstdc++.so"))
        return (void *)start;
    void **state = argument;
    if (is_code(state[1])) return state[1];
    return find_object(state[0], &object) ? ((void **)state[0])[2] : (void *)start;
}

static struct lane *lane_for(void *(*start)(void *), void *argument) {
    KEEP_ERRNO;
    if (!record && !(carries_rank() && open_record())) return NULL;
    return take_lane(owning_function(start, argument));
}

EXPORT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument) {
    resolve_libc();
    if (!real_pthread_create) return EAGAIN;
    struct lane *lane = lane_for(start, argument);
    if (!lane) return real_pthread_create(thread, attributes, start, argument);
    lane->start = start;
    lane->argument = argument;
    int error = real_pthread_create(thread, attributes, run_thread, lane);
    if (error) __atomic_store_n(&lane->taken, 0, __ATOMIC_RELEASE);
    return error;
}
