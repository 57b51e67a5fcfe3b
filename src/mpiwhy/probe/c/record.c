/* The life of the record: made only in a rank, dropped in a forked child, closed at exit. */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "probe.h"

struct record *record;
static int opening_claimed;

/* AddressSanitizer otherwise ends a program in which any library is loaded before its own. */
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now); /* the clock of the start times in /proc */
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Raw system calls are no cancellation points, and I/O profilers do not count them. */
ssize_t read_file(const char *path, char *buffer, size_t size) {
    long descriptor = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return -1;
    size_t used = 0;
    for (long got; used < size - 1; used += (size_t)got)
        if ((got = syscall(SYS_read, descriptor, buffer + used, size - 1 - used)) <= 0) break;
    syscall(SYS_close, descriptor);
    buffer[used] = 0;
    return (ssize_t)used;
}

long launched_rank(void) {
    static const struct { const char *name, *needs; } variables[] = RANK_VARIABLES;
    for (size_t i = 0; i < COUNT(variables); i++)
        if (getenv(variables[i].name) && getenv(variables[i].needs)) return labs(number_in(variables[i].name));
    return -1;
}

/* A child of vfork or clone shares the memory, and runs no fork handler. */
bool owns_record(void) { return record && record->header.pid == getpid(); }

static void note_exit(int status, void *unused) {
    (void)unused;
    if (owns_record()) record->tally.exit_status = status & 0xff;
}

/* Yama lets only an ancestor trace a process, and the tools that take stacks are none. The agent of
   another node has no pid yet, so this is the setting that MPI libraries make for their own copies. */
static void allow_stacks(void) {
    if (has_option(OPTION_STACKS, NULL)) prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
}

static void leave_record_to_parent(void) {
    leave_pinned_mask();
    /* A wrapper that is in flight in the child still holds a pointer into the record. */
    if (record)
        mmap(record, sizeof *record, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    record = NULL;
    opening_claimed = 0;
    forget_lanes();
}

static bool may_grow_a_file(void) {
    struct rlimit limit; /* exceeding it raises SIGXFSZ, in memory too */
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur >= sizeof *record;
}

/* The memory has no name, so nothing can stay behind; the agent's descriptor keeps it alive. */
bool open_record(void) {
    if (record) return true;
    if (!getenv(RUN_VARIABLE) || __atomic_exchange_n(&opening_claimed, 1, __ATOMIC_ACQ_REL)) return false;
    if (!may_grow_a_file()) return false;
    int descriptor = (int)syscall(SYS_memfd_create, "mpiwhy", MFD_CLOEXEC);
    if (descriptor < 0) return false;
    struct record *fresh = MAP_FAILED;
    if (ftruncate(descriptor, sizeof *fresh) == 0)
        fresh = mmap(NULL, sizeof *fresh, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (fresh != MAP_FAILED) {
        fresh->header.layout = LAYOUT;
        fresh->header.pid = getpid();
        fresh->header.world_rank = fresh->header.world_size = fresh->header.yields_when_idle = -1;
        fresh->header.lanes_used = 1; /* the main thread's */
        fresh->tally.exit_status = -1;
        fresh->control.pool_size = pool_size_given();
        describe_process(fresh);
        on_exit(note_exit, NULL);
        allow_stacks();
        pthread_atfork(NULL, NULL, leave_record_to_parent);
        __atomic_store_n(&record, fresh, __ATOMIC_RELEASE);
        read_idle_options();
        open_main_lane();
        mark(LOADED);
        announce(descriptor);
    }
    close_raw(descriptor);
    return record != NULL;
}

__attribute__((constructor)) static void on_load(int argc, char **argv) {
    KEEP_ERRNO;
    resolve_libc();
    guard_sees_object("");
    if (guard_is_on() && launched_rank() == 0) hook_loaded_objects(); /* for MPI_Session_init */
    if (!getenv(RUN_VARIABLE)) return;
    if (argc > 0) keep_preload_of_srun(argv);
    size_pools();
    read_idle_options();
    if (carries_rank() && !has_same_rank(getppid())) open_record();
    hook_loaded_objects();
}

__attribute__((destructor)) static void on_unload(void) {
    KEEP_ERRNO;
    mark(EXITED);
    say_farewell();
}
