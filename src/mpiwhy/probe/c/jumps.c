/* Calls that never return: an error handler or a signal handler leaves them by an exception or by
   longjmp. They must not count as in flight for ever. */
#include "probe.h"

enum { CLEANUP_PHASE = 2, CONTINUE_UNWINDING = 8 };

static void leave_call(void) {
    KEEP_ERRNO;
    struct lane *lane = own_lane();
    /* Libraries jump within themselves as they try out the hardware. */
    if (!lane || present_phase() == INIT) return;
    if (lane->call) lane->calls++;
    lane->call = lane->resting = 0;
}

/* The personality routine of the MPI wrappers; see wrappers.h. */
__attribute__((used)) int on_unwinding(int version, int actions) {
    (void)version;
    if (actions & CLEANUP_PHASE) leave_call();
    return CONTINUE_UNWINDING;
}

#define JUMP(name) HOOK(void, name, (void *target, int value), leave_call(); real(target, value))
JUMP(longjmp)
JUMP(_longjmp)
JUMP(siglongjmp)
JUMP(__longjmp_chk)

/* It runs no exit handler, and without a status it would look like a crash. */
HOOK(void, _exit, (int status), note_exit(status, NULL); real(status))

struct hook *const jump_hooks[] = {&longjmp_hook, &_longjmp_hook, &siglongjmp_hook, &__longjmp_chk_hook, &_exit_hook, NULL};
