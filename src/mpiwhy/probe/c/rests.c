/* Yields and sleeps: a rank that waits inside one leaves its CPU to others. */
#include <time.h>

#include "probe.h"

/* The naps of a loop that waits for something else are shorter. */
enum { LONG_SLEEP_NS = 2000000 };
enum { POLLING_NS = 30000 };
enum { YIELDS_PER_CHECK = 64 };

static const bool is_a_poll[] = IS_A_POLL;

_Static_assert(COUNT(is_a_poll) <= MAX_CALLS, "layout.py disagrees");

static void begin_rest(struct lane *lane) {
    if (!record->has_yielded_in[lane->call]) record->has_yielded_in[lane->call] = 1;
    lane->yields++;
    lane->resting = 1;
}

/* Under --cure and --idle, this decides how a rank waits in MPI, whoever asks for the yield. */
void stand_aside(void) {
    static THREAD_LOCAL struct { uint64_t calls, at_ns; } last;
    KEEP_ERRNO;
    struct lane *lane = my_lane;
    if (!lane || !lane->call) return;
    /* A program may work between its polls, and a yield in each would cost more than that work. */
    bool polls = is_a_poll[lane->call];
    if (polls && last.calls == lane->calls && now_ns() < last.at_ns + POLLING_NS) return;
    int32_t idle = record->control.idle;
    begin_rest(lane);
    if (idle > 0) syscall(SYS_nanosleep, &(struct timespec){idle / 1000000000, idle % 1000000000}, NULL);
    else syscall(SYS_sched_yield);
    lane->resting = 0;
    if (polls) last.calls = lane->calls, last.at_ns = now_ns();
}

/* Asking whether a fork has left this thread with its parent's lane costs as much as a yield. */
static struct lane *own_lane_as_of_late(void) {
    static THREAD_LOCAL struct { struct lane *lane; unsigned uses; } known;
    if (known.lane != my_lane || known.uses++ % YIELDS_PER_CHECK == 0) known.lane = own_lane();
    return known.lane;
}

#define REST(type, was_long, ...) REST_IN(own_lane(), type, was_long, __VA_ARGS__)
#define REST_IN(own, type, was_long, ...)                              \
    struct lane *lane = my_lane && my_lane->call ? my_lane : own;      \
    if (!lane || !record) return real(__VA_ARGS__);                    \
    uint64_t began = is_starting_or_ending() ? now_ns() : 0;           \
    begin_rest(lane);                                                  \
    type result = real(__VA_ARGS__);                                   \
    lane->resting = 0;                                                 \
    if (began && (was_long)) add_wait(SLEEP, began, CALL_SITE, "");    \
    return result

/* Only for a time that the kernel has read without a fault. */
static bool is_long(const struct timespec *time) { return time->tv_sec || time->tv_nsec >= LONG_SLEEP_NS; }

HOOK(int, sched_yield, (void), if (asked_to_idle() && my_lane && my_lane->call) return stand_aside(), 0;
     REST_IN(own_lane_as_of_late(), int, false))
HOOK(int, usleep, (useconds_t microseconds), REST(int, microseconds >= LONG_SLEEP_NS / 1000, microseconds))
HOOK(unsigned, sleep, (unsigned seconds), REST(unsigned, seconds, seconds))
HOOK(int, nanosleep, (const struct timespec *time, struct timespec *left),
     REST(int, (!result || errno == EINTR) && is_long(time), time, left))
HOOK(int, clock_nanosleep, (clockid_t clock, int flags, const struct timespec *time, struct timespec *left),
     REST(int, (!result || result == EINTR) && is_long(time), clock, flags, time, left))

struct hook *const rest_hooks[] = {&sched_yield_hook, &usleep_hook, &sleep_hook, &nanosleep_hook, &clock_nanosleep_hook, NULL};
