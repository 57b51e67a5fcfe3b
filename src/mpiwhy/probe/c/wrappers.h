/* The shapes of the MPI wrappers; generate.py writes one line for each row of calls.py.
   Every argument is an integer, a handle or a pointer, so pointer-wide words forward any ABI.
   The tracked path reads no clock and makes no system call. */
#include "probe.h"

/* An error handler may throw through the wrapper. The unwinder then calls the function that this
   names, at no cost to a call that returns. A cleanup attribute would need libgcc_s. */
#define NOTICE_EXCEPTIONS __asm__ volatile(".cfi_personality 0x1b, on_unwinding")

/* A call from deeper in the stack is the library's or a callback's. Any other shows that the one in
   flight was left, as by a switch of fibers. */
#define TRACK(id, arguments, before, after)                                          \
    struct thread_slot *slot = my_slot;                                                     \
    if (unlikely(!slot)) slot = adopt_thread();                                      \
    if (unlikely(slot->call) && CALLERS_STACK < slot->call_stack) return real arguments; \
    slot->call_stack = CALLERS_STACK;                                                \
    slot->call_site = CALLER;                                                        \
    slot->call = id;                                                                 \
    before;                                                                          \
    NOTICE_EXCEPTIONS;                                                               \
    int error = real arguments;                                                      \
    after;                                                                           \
    slot->call = 0;                                                                  \
    return error

static inline void found_nothing(struct thread_slot *slot) {
    slot->empty_polls++;
    slot->polling = 1;
    if (unlikely(asked_to_idle())) give_up_cpu(); /* in the program's own loop */
}

#define ADVANCED (slot->calls++, slot->polling = 0)
#define POLLED(flag) (!error && (flag) && !*(int *)(flag) ? found_nothing(slot) : (void)ADVANCED)

#define PLAIN(id, arguments) TRACK(id, arguments, (void)0, ADVANCED)
#define POLL(id, arguments, flag) TRACK(id, arguments, (void)0, POLLED(flag))
#define FINALIZE(id, arguments) TRACK(id, arguments, entering_finalize(), left_finalize())
/* MPICH 5 can return from it and run on until it is killed. */
#define ABORT(id, arguments)                          \
    if (owns_record()) record->totals.has_aborted = 1; \
    PLAIN(id, arguments)
#define JOIN(id, arguments)                          \
    if (owns_record()) record->totals.has_joined = 1; \
    PLAIN(id, arguments)
#define INIT(id, arguments, has_world) \
    entering_init(real);               \
    TRACK(id, arguments, (void)0, left_init(error, has_world, real))
