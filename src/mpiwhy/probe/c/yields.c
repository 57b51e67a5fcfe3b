/* Yields and sleeps: a rank that waits inside one leaves its CPU to others. */
#include <time.h>

#include "probe.h"

/* The sleeps of a loop that waits for something else are shorter. */
enum { LONG_SLEEP_NS = 2000000 };
enum { POLLING_NS = 30000 }; /* the least time between the yields of a loop that polls */
enum { YIELDS_PER_CHECK = 64 };

static const bool is_a_poll[] = IS_A_POLL;

_Static_assert(COUNT(is_a_poll) <= MAX_CALLS, "layout.py disagrees");

static void begin_yield(struct thread_slot *slot) {
    if (!record->has_yielded_in[slot->call]) record->has_yielded_in[slot->call] = 1;
    slot->yields++;
    slot->yielding = 1;
}

/* Under --cure and --idle, this decides how a rank waits in MPI, whoever asks for the yield. */
void give_up_cpu(void) {
    static THREAD_LOCAL struct { uint64_t calls, at_ns; } last;
    KEEP_ERRNO;
    struct thread_slot *slot = my_slot;
    if (!slot || !slot->call) return;
    /* A program may work between its polls, and a yield in each would cost more than that work. */
    bool polls = is_a_poll[slot->call];
    if (polls && last.calls == slot->calls && now_ns() < last.at_ns + POLLING_NS) return;
    int32_t idle = record->control.idle;
    begin_yield(slot);
    if (idle > 0) syscall(SYS_nanosleep, &(struct timespec){idle / 1000000000, idle % 1000000000}, NULL);
    else syscall(SYS_sched_yield);
    slot->yielding = 0;
    if (polls) last.calls = slot->calls, last.at_ns = now_ns();
}

/* Asking whether a fork has left this thread with its parent's slot costs as much as a yield. */
static struct thread_slot *cached_own_slot(void) {
    static THREAD_LOCAL struct { struct thread_slot *slot; unsigned uses; } known;
    if (known.slot != my_slot || known.uses++ % YIELDS_PER_CHECK == 0) known.slot = own_slot();
    return known.slot;
}

#define YIELD(type, was_long, ...) YIELD_IN(own_slot(), type, was_long, __VA_ARGS__)
#define YIELD_IN(own, type, was_long, ...)                              \
    struct thread_slot *slot = my_slot && my_slot->call ? my_slot : own;      \
    if (!slot || !record) return real(__VA_ARGS__);                    \
    uint64_t began = is_starting_or_ending() ? now_ns() : 0;           \
    bool is_own = !slot->call && !slot->is_in_libc && is_timing_here(); \
    struct own_call timed = is_own ? begin_own_call(SLEEP_CALL, CALLER) : (struct own_call){0}; \
    begin_yield(slot);                                                  \
    type result = real(__VA_ARGS__);                                   \
    slot->yielding = 0;                                                 \
    end_own_call(timed);                                               \
    if (began && (was_long)) add_wait(SLEEP, began, CALL_SITE, "");    \
    return result

/* Only for a time that the kernel has read without a fault. */
static bool is_long(const struct timespec *time) { return time->tv_sec || time->tv_nsec >= LONG_SLEEP_NS; }

HOOK(int, sched_yield, (void), if (asked_to_idle() && my_slot && my_slot->call) return give_up_cpu(), 0;
     YIELD_IN(cached_own_slot(), int, false))
HOOK(int, usleep, (useconds_t microseconds), YIELD(int, microseconds >= LONG_SLEEP_NS / 1000, microseconds))
HOOK(unsigned, sleep, (unsigned seconds), YIELD(unsigned, seconds, seconds))
HOOK(int, nanosleep, (const struct timespec *time, struct timespec *left),
     YIELD(int, (!result || errno == EINTR) && is_long(time), time, left))
HOOK(int, clock_nanosleep, (clockid_t clock, int flags, const struct timespec *time, struct timespec *left),
     YIELD(int, (!result || result == EINTR) && is_long(time), clock, flags, time, left))

struct hook *const yield_hooks[] = {&sched_yield_hook, &usleep_hook, &sleep_hook, &nanosleep_hook, &clock_nanosleep_hook, NULL};
