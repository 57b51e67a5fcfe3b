/* Makes the record: only in a rank, and anew in a forked child that turns out to need one. */
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "probe.h"

/* The headers of glibc 2.17 lack these. */
#ifndef SYS_memfd_create
#if defined __x86_64__
#define SYS_memfd_create 319
#else
#define SYS_memfd_create 279
#endif
#endif
enum { CLOSE_ON_EXEC = 1, SET_PTRACER = 0x59616d61 };

struct record *record;

/* A forked child still has its parent's. */
bool owns_record(void) { return record && record->header.pid == own_pid(); }

void note_exit(int status, void *unused) {
    (void)unused;
    if (owns_record()) record->tally.exit_status = status & 0xff;
}

/* Yama lets only an ancestor read a process's memory, and the agent of another node is none and has
   no pid yet. So this is the setting that MPI libraries make for their own copies. */
static void allow_the_agent_in(void) {
    if (has_option(OPTION_STACKS, NULL) || has_option(OPTION_CURE, NULL)) syscall(SYS_prctl, SET_PTRACER, -1L, 0L, 0L, 0L);
}

static bool may_grow_a_file(size_t size) {
    struct rlimit limit; /* exceeding it raises SIGXFSZ, in memory too */
    return syscall(SYS_prlimit64, 0, RLIMIT_FSIZE, NULL, &limit) == 0 && limit.rlim_cur >= size;
}

static size_t record_size(void) { return sizeof *record + first_environment_size; }

/* The memory has no name, so nothing can stay behind; the agent's descriptor keeps it alive. */
static struct record *new_record(int *descriptor) {
    if (!may_grow_a_file(record_size())) return NULL;
    *descriptor = (int)syscall(SYS_memfd_create, "mpiwhy", CLOSE_ON_EXEC);
    if (*descriptor < 0 || syscall(SYS_ftruncate, *descriptor, record_size()) != 0) return NULL;
    struct record *fresh = (void *)syscall(SYS_mmap, NULL, record_size(), PROT_READ | PROT_WRITE, MAP_SHARED, *descriptor, 0L);
    if (fresh == MAP_FAILED) return NULL;
    fresh->header.layout = LAYOUT;
    fresh->header.pid = fresh->header.sender = own_pid();
    fresh->header.world_rank = fresh->header.world_size = fresh->header.yields_when_idle = -1;
    fresh->header.has_wrapped_mpi = has_wrapped_mpi;
    fresh->header.lanes_used = 1; /* the main thread's */
    fresh->tally.exit_status = -1;
    fresh->control.idle = idle_from_the_start();
    describe_process(fresh);
    return fresh;
}

bool open_record(void) {
    static pid_t opener;
    if (owns_record()) return true;
    if (!setting(RUN_VARIABLE) || __atomic_exchange_n(&opener, own_pid(), __ATOMIC_ACQ_REL) == own_pid()) return false;
    /* A wrapper that was in flight at the fork still holds a pointer into the parent's. */
    if (record) syscall(SYS_mmap, record, record_size(), PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);
    int descriptor = -1;
    struct record *fresh = new_record(&descriptor);
    if (fresh) {
        allow_the_agent_in();
        __atomic_store_n(&record, fresh, __ATOMIC_RELEASE);
        open_main_lane();
        mark(LOADED);
        announce(descriptor);
    }
    close_raw(descriptor);
    return fresh;
}

/* A launcher that refuses its line is gone before the agent could find it. */
void announce_launcher(void) {
    int descriptor = -1;
    struct record *description = new_record(&descriptor);
    if (description) {
        close_raw(tell_agent(MESSAGE_LAUNCHER, descriptor, 0));
        syscall(SYS_munmap, description, record_size());
    }
    close_raw(descriptor);
}
