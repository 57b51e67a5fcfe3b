/* Supplies the yielding that a library lacks or has turned off, once the agent asks for it. The hooks
   are placed only under --cure or --idle. No call is replaced by another, so no result changes. */
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "probe.h"

/* UCX finds nothing also while shared memory gets on, so a few empty passes mean little. */
enum { EMPTY_PASSES = 5 };
enum { MPICH_STREAM_NULL = 0x3c000000, MPICH_ASYNC_NO_PROGRESS = 0, MPICH_ASYNC_DONE = 1 };

static bool may_idle, uses_ucx;

void read_idle_options(void) {
    long nanoseconds = 0;
    bool sleeps = has_option(OPTION_SLEEP, &nanoseconds), yields = has_option(OPTION_YIELD, NULL);
    may_idle = sleeps || yields || has_option(OPTION_CURE, NULL);
    if (record) record->control.idle = sleeps ? (int32_t)nanoseconds : yields ? IDLE_YIELDS : 0;
}

static void pass_was_empty(void) {
    static __thread struct { uint64_t calls; unsigned passes; } seen __attribute__((tls_model("initial-exec")));
    if (!asked_to_idle()) return;
    uint64_t calls = my_lane ? my_lane->calls : 0;
    if (seen.calls != calls) seen.calls = calls, seen.passes = 0;
    if (++seen.passes % EMPTY_PASSES == 0) sched_yield();
}

static unsigned hook_ucp_worker_progress(void *worker) {
    static unsigned (*real)(void *);
    if (unlikely(!real) && !(real = find_real("ucp_worker_progress", CALLER, false))) return 0;
    unsigned events = real(worker);
    if (!events) pass_was_empty();
    return events;
}

static int hook_ucp_worker_create(void *context, const void *parameters, void **worker) {
    __typeof__(hook_ucp_worker_create) *real = find_real("ucp_worker_create", CALLER, false);
    uses_ucx = true;
    return real ? real(context, parameters, worker) : -1;
}

/* Open MPI has a switch of its own, and calls UCX from its plug-ins. */
void *idle_hook(const char *name, const char *object_path) {
    if (!may_idle || strncmp(name, "ucp_worker_", 11) || !strstr(object_path, ".so.12")) return NULL;
    if (!strcmp(name, "ucp_worker_create")) return hook_ucp_worker_create;
    return strcmp(name, "ucp_worker_progress") ? NULL : hook_ucp_worker_progress;
}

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

static bool hook_openmpi(const char *library) {
    int (*add_callback)(int (*)(void)) = symbol_in(library, "opal_progress_register");
    set_openmpi_yield = symbol_in(library, "opal_progress_set_yield_when_idle");
    we_switched = false; /* a new session sets the switch anew */
    return add_callback && set_openmpi_yield && add_callback(on_openmpi_progress) == 0;
}

/* The constants of this extension are known for these versions only. */
static bool hook_mpich(const char *library) {
    int (*start)(int (*)(void *), void *, int) = symbol_in(library, "PMPIX_Async_start"), major = 0, minor = 0;
    sscanf(record->header.library_version, "MPICH Version: %d.%d", &major, &minor);
    bool is_known = (major == 4 && minor == 3) || (major == 5 && minor == 0);
    return start && is_known && start(on_mpich_progress, NULL, MPICH_STREAM_NULL) == 0;
}

void prepare_to_idle(const char *library) {
    if (may_idle) record->control.has_idle_hook = uses_ucx || hook_openmpi(library) || hook_mpich(library);
}
