/* Yields and sleeps: a rank that waits inside one leaves its CPU to others. */
#include <dlfcn.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "probe.h"

int (*real_pthread_create)(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
static __typeof__(sched_yield) *real_sched_yield;
static __typeof__(usleep) *real_usleep;
static __typeof__(sleep) *real_sleep;
static __typeof__(nanosleep) *real_nanosleep;
static __typeof__(clock_nanosleep) *real_clock_nanosleep;

/* All at once and before a second thread exists: dlsym takes the loader's lock, which a
   constructor may hold while it waits for a thread that yields. */
void resolve_libc(void) {
    if (real_pthread_create) return;
    KEEP_ERRNO;
    real_sched_yield = dlsym(RTLD_NEXT, "sched_yield");
    real_usleep = dlsym(RTLD_NEXT, "usleep");
    real_sleep = dlsym(RTLD_NEXT, "sleep");
    real_nanosleep = dlsym(RTLD_NEXT, "nanosleep");
    real_clock_nanosleep = dlsym(RTLD_NEXT, "clock_nanosleep");
    resolve_network();
    /* Before glibc 2.34 it is missing until libpthread is loaded. */
    real_pthread_create = dlsym(RTLD_NEXT, "pthread_create");
}

/* The naps of a loop that waits for something else are shorter. */
enum { LONG_SLEEP_NS = 2000000 };
enum { POLLING_NS = 30000 };

static const bool is_a_poll[] = IS_A_POLL;

static bool is_long(const struct timespec *time) { return time && (time->tv_sec || time->tv_nsec >= LONG_SLEEP_NS); }

_Static_assert(COUNT(is_a_poll) <= MAX_CALLS, "layout.py disagrees");

static void begin_rest(struct lane *lane) {
    if (record && !record->has_yielded_in[lane->call]) record->has_yielded_in[lane->call] = 1;
    lane->yields++;
    lane->resting = 1;
}

#define REST(name, asks_for_long, ...)                                          \
    if (unlikely(!real_##name)) resolve_libc();                                 \
    struct lane *lane = my_lane;                                                \
    if (!lane) return real_##name(__VA_ARGS__);                                 \
    uint64_t began = (asks_for_long) && is_starting_or_ending() ? now_ns() : 0; \
    begin_rest(lane);                                                           \
    __auto_type result = real_##name(__VA_ARGS__);                              \
    lane->resting = 0;                                                          \
    if (began) add_wait(SLEEP, began, CALLER, "");                              \
    return result

static int just_yield(void) { REST(sched_yield, false); }

static void stand_aside(int32_t idle) {
    KEEP_ERRNO;
    if (idle <= 0) return (void)just_yield();
    begin_rest(my_lane);
    syscall(SYS_nanosleep, &(struct timespec){0, idle}, NULL); /* unlike nanosleep, no cancellation point */
    my_lane->resting = 0;
}

/* Under --cure and --idle, this decides how a rank waits in MPI, whoever asks for the yield. */
EXPORT int sched_yield(void) {
    static __thread struct { uint64_t calls, at_ns; } last __attribute__((tls_model("initial-exec")));
    int32_t idle = record ? record->control.idle : 0;
    if (!idle || !my_lane || !my_lane->call) return just_yield();
    /* A program may work between its polls, and a yield in each would cost more than that work. */
    bool polls = is_a_poll[my_lane->call];
    if (polls && last.calls == my_lane->calls && now_ns() < last.at_ns + POLLING_NS) return 0;
    stand_aside(idle);
    if (polls) last.calls = my_lane->calls, last.at_ns = now_ns();
    return 0;
}

EXPORT int usleep(useconds_t microseconds) { REST(usleep, microseconds >= LONG_SLEEP_NS / 1000, microseconds); }
EXPORT unsigned sleep(unsigned seconds) { REST(sleep, seconds, seconds); }
EXPORT int nanosleep(const struct timespec *time, struct timespec *left) { REST(nanosleep, is_long(time), time, left); }
EXPORT int clock_nanosleep(clockid_t clock, int flags, const struct timespec *time, struct timespec *left) {
    REST(clock_nanosleep, is_long(time), clock, flags, time, left);
}
