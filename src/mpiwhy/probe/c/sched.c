/* The threads' slots: what started each thread, and its scheduler counters at phase boundaries and
   at its end. */
#include <pthread.h>
#include <sys/resource.h>
#include <time.h>

#include "probe.h"

/* Reading a thread's counters costs as much as starting it, so a shorter life does without. */
enum { BRIEF_NS = 1000000 };
enum { LOCK_TRIES = 1000 };

THREAD_LOCAL struct thread_slot *my_slot;

static struct thread_slot no_slot; /* takes the writes of threads that are not tracked */
static pthread_key_t end_of_thread;
static __typeof__(pthread_setspecific) *set_specific;

/* Null for a thread that has none, and for one that a fork left with its parent's. */
struct thread_slot *own_slot(void) {
    struct thread_slot *slot = my_slot;
    return slot && record && (uintptr_t)slot - (uintptr_t)record < sizeof *record && owns_record() ? slot : NULL;
}

static struct counters read_counters(struct thread_slot *slot) {
    char path[64], text[80];
    const char *at = text;
    struct counters total = slot->ended;
    pid_t tid = slot->tid;
    if (!tid) return total;
    syscall(SYS_sched_getaffinity, tid, sizeof slot->mask, slot->mask);
    snprintf(path, sizeof path, "/proc/self/task/%d/schedstat", tid);
    /* That file lags by up to a tick for a thread that runs. Asking its clock brings it up to date. */
    if (tid == own_tid()) clock_ns(CLOCK_THREAD_CPUTIME_ID);
    if (read_file(path, text, sizeof text) > 0) {
        total.run_ns += (uint64_t)next_number(&at);
        total.queue_ns += (uint64_t)next_number(&at);
        total.slices += (uint64_t)next_number(&at);
    }
    return total;
}

static struct counters estimate_counters(struct thread_slot *slot) {
    struct timespec ran = {0, 0};
    struct counters total = slot->ended;
    if (!total.slices) syscall(SYS_sched_getaffinity, 0, sizeof slot->mask, slot->mask);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &ran);
    total.run_ns += (uint64_t)ran.tv_nsec;
    total.slices++;
    return total;
}

void take_timestamp(enum timestamp timestamp) {
    if (!owns_record()) return;
    uint64_t now = now_ns();
    struct rusage usage;
    if (syscall(SYS_getrusage, RUSAGE_SELF, &usage) == 0) record->timing.peak_kib = (uint64_t)usage.ru_maxrss;
    for (uint32_t i = 0; i < record->header.slots_used; i++)
        record->slots[i].counters_at[timestamp] = read_counters(&record->slots[i]);
    __atomic_store_n(&record->header.at_ns[timestamp], now, __ATOMIC_RELEASE);
}

static void on_thread_end(void *unused) {
    (void)unused;
    KEEP_ERRNO;
    struct thread_slot *slot = own_slot();
    my_slot = &no_slot;
    if (!slot) return;
    struct counters total = now_ns() - slot->created_ns < BRIEF_NS ? estimate_counters(slot) : read_counters(slot);
    slot->tid = 0; /* first, so that the agent never adds this thread twice */
    __atomic_thread_fence(__ATOMIC_RELEASE);
    slot->ended = total;
    slot->call = slot->yielding = slot->polling = 0;
    slot->binding_caller = slot->is_in_libc = 0;
    __atomic_store_n(&slot->taken, 0, __ATOMIC_RELEASE);
}

/* Before glibc 2.34 threads have a library of their own, which may be loaded late. */
void watch_thread_ends(const loaded_object *threads_library) {
    __typeof__(pthread_key_create) *create_key = symbol_in(threads_library, "pthread_key_create");
    if (!set_specific && create_key && create_key(&end_of_thread, on_thread_end) == 0)
        set_specific = symbol_in(threads_library, "pthread_setspecific");
}

void occupy_slot(struct thread_slot *slot) {
    slot->tid = own_tid();
    my_slot = slot;
    if (set_specific) set_specific(end_of_thread, slot);
}

void open_main_slot(void) {
    struct thread_slot *slot = &record->slots[0];
    slot->origin = NO_ORIGIN;
    slot->taken = 1;
    slot->tid = own_pid();
    my_slot = own_tid() == own_pid() ? slot : NULL;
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
static bool lock_slots(void) {
    for (int try = 0; try < LOCK_TRIES; try++, syscall(SYS_sched_yield))
        if (!__atomic_exchange_n(&record->slots_are_locked, 1, __ATOMIC_ACQUIRE)) return true;
    return false;
}

struct thread_slot *take_slot(uintptr_t entry) {
    struct thread_slot *slot = NULL;
    if (!lock_slots()) return NULL;
    uint32_t origin = origin_of(entry), used = record->header.slots_used;
    for (uint32_t i = 1; i < used && !slot; i++)
        if (record->slots[i].origin == origin && !__atomic_load_n(&record->slots[i].taken, __ATOMIC_ACQUIRE))
            slot = &record->slots[i];
    if (!slot && used < MAX_SLOTS) {
        slot = &record->slots[used];
        slot->origin = origin;
        slot->first_used_ns = now_ns();
        __atomic_store_n(&record->header.slots_used, used + 1, __ATOMIC_RELEASE);
    }
    if (slot) slot->taken = 1, slot->created_ns = entry ? now_ns() : 0;
    else record->header.threads_untracked++;
    __atomic_store_n(&record->slots_are_locked, 0, __ATOMIC_RELEASE);
    return slot;
}

/* For a thread that calls MPI and was not started through pthread_create below. */
struct thread_slot *adopt_thread(void) {
    KEEP_ERRNO;
    if (!owns_record()) return &no_slot;
    if (own_tid() == own_pid()) return my_slot = &record->slots[0];
    struct thread_slot *slot = take_slot(0);
    if (slot) occupy_slot(slot);
    else my_slot = &no_slot;
    return my_slot;
}
