/* The shapes of the MPI wrappers; generate.py writes one line for each row of calls.py.
   Every argument is an integer, a handle or a pointer, so pointer-wide words forward any ABI.
   The tracked path reads no clock and makes no system call. */
#include <sched.h>

#include "probe.h"

typedef uintptr_t word;

/* Only a program that tests for a weak MPI symbol gets here with no MPI loaded. */
enum { NO_MPI_LOADED = 15 };

/* A profiler that is linked into the program defines MPI_X and calls PMPI_X. Our MPI_X then only
   jumps to it, so that it still sees its caller, and our PMPI_X does the tracking. */
static __attribute__((noinline)) bool leads_to_profiler(const char *profiling_name, void *real, const void *caller) {
    struct object plain, profiling;
    if (profiling_name[1] == 'P') return false;
    return find_object(real, &plain) && find_object(find_real(profiling_name, caller, true), &profiling) &&
           plain.segments != profiling.segments;
}

#define RESOLVE(name, exported, parameters, arguments)                              \
    static int (*tracked) parameters, (*profiler) parameters;                       \
    int (*real) parameters = __atomic_load_n(&tracked, __ATOMIC_RELAXED);           \
    if (unlikely(!real)) {                                                          \
        if (profiler) return profiler arguments;                                    \
        if (!(real = find_real(#name, CALLER, exported))) return NO_MPI_LOADED;     \
        if (exported && leads_to_profiler("P" #name, real, CALLER))                 \
            return (profiler = real) arguments;                                     \
        __atomic_store_n(&tracked, real, __ATOMIC_RELAXED);                         \
    }

#define TRACK(id, arguments, before, after)        \
    struct lane *lane = my_lane;                   \
    if (unlikely(!lane)) lane = adopt_thread();    \
    if (unlikely(lane->call)) return real arguments; \
    lane->call = id;                               \
    lane->call_site = (uintptr_t)CALLER;           \
    before;                                        \
    int error = real arguments;                    \
    after;                                         \
    lane->call = 0;                                \
    return error;

static inline void found_nothing(struct lane *lane) {
    lane->empty_polls++;
    lane->polling = 1;
    if (unlikely(asked_to_idle())) sched_yield(); /* the program's own loop */
}

#define ADVANCED (lane->calls++, lane->polling = 0)
#define POLLED(flag) (!error && !*(int *)(flag) ? found_nothing(lane) : (void)ADVANCED)

#define PLAIN(id, arguments) TRACK(id, arguments, (void)0, ADVANCED)
#define POLL(id, arguments, flag) TRACK(id, arguments, (void)0, POLLED(flag))
#define FINALIZE(id, arguments) TRACK(id, arguments, entering_finalize(), left_finalize())
/* MPICH 5 can return from it and run on until it is killed. */
#define ABORT(id, arguments)                  \
    if (record) record->tally.has_aborted = 1; \
    PLAIN(id, arguments)
#define JOIN(id, arguments)                   \
    if (record) record->tally.has_joined = 1; \
    PLAIN(id, arguments)
#define INIT(id, arguments, has_world) \
    entering_init(real);               \
    TRACK(id, arguments, (void)0, left_init(error, has_world, real))
