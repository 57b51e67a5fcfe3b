/* Supplies the yielding that a library lacks or has turned off, once the agent asks for it. The hooks
   are placed only under --cure or --idle. No call is replaced by another, so no result changes. */
#include <string.h>

#include "probe.h"

/* UCX finds nothing also while shared memory gets on, so a few empty passes mean little. */
enum { EMPTY_PASSES = 5 };
enum { MPICH_STREAM_NULL = 0x3c000000, MPICH_ASYNC_NO_PROGRESS = 0, MPICH_ASYNC_DONE = 1 };

static bool uses_ucx, idles_in_ucx;

int32_t idle_from_the_start(void) {
    long nanoseconds = 0;
    if (has_option(OPTION_SLEEP, &nanoseconds)) return (int32_t)nanoseconds;
    return has_option(OPTION_YIELD, NULL) ? IDLE_YIELDS : 0;
}

bool may_idle(void) { return idle_from_the_start() || has_option(OPTION_CURE, NULL); }

static void pass_was_empty(void) {
    static THREAD_LOCAL struct { uint64_t calls; unsigned passes; } seen;
    if (!asked_to_idle()) return;
    uint64_t calls = my_lane ? my_lane->calls : 0;
    if (seen.calls != calls) seen.calls = calls, seen.passes = 0;
    if (++seen.passes % EMPTY_PASSES == 0) stand_aside();
}

HOOK(unsigned, ucp_worker_progress, (void *worker),
     unsigned events = real(worker);
     if (!events && idles_in_ucx) pass_was_empty();
     return events)

HOOK(word, ucp_worker_create, (word context, word parameters, word worker),
     uses_ucx = true;
     return real(context, parameters, worker))

struct hook *const ucx_hooks[] = {&ucp_worker_progress_hook, &ucp_worker_create_hook, NULL};

/* MPICH's Finalize waits until every such hook is done. */
static int on_mpich_progress(void *thing) {
    (void)thing;
    if (!record || present_phase() >= FINALIZE) return MPICH_ASYNC_DONE;
    pass_was_empty();
    return MPICH_ASYNC_NO_PROGRESS;
}

static bool (*set_openmpi_yield)(bool);
static bool we_switched, was_on;

static int on_openmpi_progress(void) {
    if (unlikely(asked_to_idle() != we_switched)) {
        we_switched = !we_switched;
        was_on = set_openmpi_yield(we_switched || was_on);
    }
    return 0;
}

static bool hook_openmpi(const struct mpi_library *library) {
    set_openmpi_yield = library->set_yielding;
    we_switched = false; /* a new session sets the switch anew */
    return library->add_progress_callback && set_openmpi_yield && library->add_progress_callback(on_openmpi_progress) == 0;
}

/* The constants of this extension are known for these versions only. */
static bool hook_mpich(const struct mpi_library *library) {
    const char *at = record->header.library_version, *title = "MPICH Version:";
    if (!library->start_async || strncmp(at, title, strlen(title))) return false;
    at += strlen(title);
    long major = next_number(&at), minor = *at++ == '.' ? next_number(&at) : 0;
    bool is_known = (major == 4 && minor == 3) || (major == 5 && minor == 0);
    return is_known && library->start_async(on_mpich_progress, NULL, MPICH_STREAM_NULL) == 0;
}

void prepare_to_idle(const struct mpi_library *library) {
    if (!may_idle()) return;
    idles_in_ucx = uses_ucx && library->has_mpich_abi; /* Open MPI has a switch of its own */
    record->control.has_idle_hook = idles_in_ucx || hook_openmpi(library) || hook_mpich(library);
}
