/* The hooks that are placed only under --cure or --idle. They supply the yielding that a library
   lacks or has turned off, and hide that threads were moved. No call is replaced by another, so no
   result changes. */
#include "probe.h"

/* UCX finds nothing also while shared memory gets on, so a few empty passes mean little. */
enum { EMPTY_PASSES = 5 };
enum { MPICH_STREAM_NULL = 0x3c000000, MPICH_ASYNC_NO_PROGRESS = 0, MPICH_ASYNC_DONE = 1 };

static bool uses_ucx, idles_in_ucx;

bool may_idle(void) { return initial_idle_mode() || has_option(OPTION_CURE, NULL); }

static void pass_was_empty(void) {
    static THREAD_LOCAL struct { uint64_t calls; unsigned passes; } seen;
    if (!asked_to_idle()) return;
    uint64_t calls = my_slot ? my_slot->calls : 0;
    if (seen.calls != calls) seen.calls = calls, seen.passes = 0;
    if (++seen.passes % EMPTY_PASSES == 0) give_up_cpu();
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

enum { MASK_SIZE = MASK_WORDS * sizeof(uint64_t) };

/* A pool sizes itself by the mask, and the size of a pool can change a result. So the program is
   shown the mask that it had before the cure moved it. */
static bool is_moved(void) {
    uint64_t mask[MASK_WORDS];
    return record && record->control.move && read_mask(0, mask) && !memcmp(mask, record->control.given, MASK_SIZE);
}

static void take_mask(const uint64_t *mask) {
    KEEP_ERRNO;
    syscall(SYS_sched_setaffinity, 0, MASK_SIZE, mask);
}

static bool take_own_mask(void) {
    KEEP_ERRNO;
    return is_moved() && (take_mask(record->control.own), true);
}

/* A thread that a pinned caller starts would inherit its one core. */
void leave_pinned_mask(void) {
    if (record->control.move == MOVE_PINS) take_own_mask();
}

static int with_own_mask_shown(int error, size_t size, void *mask) {
    size_t compared = size < MASK_SIZE ? size : MASK_SIZE;
    if (!error && record && record->control.move && !memcmp(mask, record->control.given, compared))
        memcpy(mask, record->control.own, compared);
    return error;
}

HOOK(int, sched_getaffinity, (pid_t tid, size_t size, void *mask),
     return tid && tid != own_pid() && tid != syscall(SYS_gettid) ? real(tid, size, mask) : with_own_mask_shown(real(tid, size, mask), size, mask))
HOOK(int, pthread_getaffinity_np, (word thread, size_t size, void *mask), return with_own_mask_shown(real(thread, size, mask), size, mask))

/* A new process starts with the mask that it would have had. */
#define STARTS_PROCESS(name)                                                \
    HOOK(word, name, (word a, word b, word c, word d, word e, word f),      \
         pid_t caller = own_pid();                                          \
         bool was_moved = take_own_mask();                                  \
         word result = real(a, b, c, d, e, f);                              \
         if (was_moved && own_pid() == caller) take_mask(record->control.given); \
         return result)
STARTS_PROCESS(fork)
STARTS_PROCESS(execve)
STARTS_PROCESS(execv)
STARTS_PROCESS(execvp)
STARTS_PROCESS(posix_spawn)
STARTS_PROCESS(posix_spawnp)
STARTS_PROCESS(system)
STARTS_PROCESS(popen)

struct hook *const mask_hooks[] = {
    &sched_getaffinity_hook, &pthread_getaffinity_np_hook, &fork_hook, &execve_hook, &execv_hook, &execvp_hook,
    &posix_spawn_hook, &posix_spawnp_hook, &system_hook, &popen_hook, NULL};
