/* The shapes of the MPI wrappers; generate.py writes one line for each row of calls.py.
   Every argument is an integer, a handle or a pointer, so pointer-wide words forward any ABI.
   A call that is not timed reads no clock and makes no system call. */
#include "probe.h"

/* An error handler may throw through the wrapper. The unwinder then calls the function that this
   names, at no cost to a call that returns. A cleanup attribute would need libgcc_s. */
#define NOTICE_EXCEPTIONS __asm__ volatile(".cfi_personality 0x1b, on_unwinding")

/* For the calls that start and end MPI. */
#define TRACK(id, arguments, ...)                                                        \
    struct thread_slot *slot = my_slot;                                                  \
    if (unlikely(!slot)) slot = adopt_thread();                                          \
    if (unlikely(slot->call) && CALLERS_STACK < slot->call_stack) return real arguments; \
    slot->call_stack = CALLERS_STACK;                                                    \
    slot->call_site = CALLER;                                                            \
    slot->call = id;                                                                     \
    NOTICE_EXCEPTIONS;                                                                   \
    int error;                                                                           \
    __VA_ARGS__;                                                                         \
    slot->call = 0;                                                                      \
    return error

/* Each instruction of the untimed path shows in the latency. So a thread's first call, and one from
   inside another, go to a function apart, and no argument has to be kept across any call here. */
#define TIME(id, arguments, after)                                                                      \
    struct thread_slot *slot = my_slot;                                                                 \
    int error;                                                                                          \
    NOTICE_EXCEPTIONS;                                                                                  \
    if (unlikely(!slot || slot->call)) {                                                                \
        struct outcome made = make_unusual_call(real, (const word[MOST_ARGUMENTS]){SPREAD arguments}, id, CALLER, CALLERS_STACK); \
        if (!made.slot) return made.error;                                                              \
        slot = made.slot, error = made.error;                                                           \
    } else {                                                                                            \
        slot->call_stack = CALLERS_STACK;                                                               \
        slot->call_site = CALLER;                                                                       \
        slot->call = id;                                                                                \
        if (goes_untimed(slot, hot_key_of(slot, id, CALLER))) error = real arguments;                   \
        else error = make_timed_call(slot, real, (const word[MOST_ARGUMENTS]){SPREAD arguments});       \
    }                                                                                                   \
    after;                                                                                              \
    if (unlikely(slot->untimed_left < 0)) error = end_timed_call(slot, error);                          \
    slot->call = 0;                                                                                     \
    return error

static inline void found_nothing(struct thread_slot *slot) {
    slot->empty_polls++;
    slot->polling = 1;
    if (unlikely(asked_to_idle())) give_up_cpu(); /* in the program's own loop */
}

#define ADVANCED (++*(uint64_t *)&slot->calls, slot->polling = 0)
#define POLLED(flag) (!error && (flag) && !*(int *)(flag) ? found_nothing(slot) : (void)ADVANCED)

#define PLAIN(id, arguments) TIME(id, arguments, ADVANCED)
#define POLL(id, arguments, flag) TIME(id, arguments, POLLED(flag))
#define FINALIZE(id, arguments) TRACK(id, arguments, entering_finalize(); error = real arguments; left_finalize())
/* MPICH 5 can return from it and run on until it is killed. */
#define ABORT(id, arguments)                           \
    if (owns_record()) record->totals.has_aborted = 1; \
    PLAIN(id, arguments)
#define JOIN(id, arguments)                           \
    if (owns_record()) record->totals.has_joined = 1; \
    PLAIN(id, arguments)
#define INIT(id, arguments, has_world) \
    entering_init(real);               \
    TRACK(id, arguments, error = real arguments; left_init(error, has_world, real))

/* Fortran's binding calls the C function, which would take the binding for its caller. A process
   has one binding that it uses, so only the first definition of each name is wrapped. */
#define FORTRAN(name, parameters, arguments)                                \
    static struct hook name##_hook;                                         \
    static void mpiwhy_##name parameters {                                  \
        void(*real) parameters = name##_hook.real[0];                       \
        struct thread_slot *slot = my_slot;                                 \
        bool is_outermost = slot && !slot->binding_caller && !slot->call;   \
        if (is_outermost) slot->binding_caller = CALLER;                    \
        real arguments;                                                     \
        if (is_outermost) slot->binding_caller = 0;                         \
    }                                                                       \
    static struct hook name##_hook = {#name, {mpiwhy_##name}, {0}};
