/* Asks the kernel directly. Raw system calls take no lock, are no cancellation points, and are not
   counted by I/O profilers. */
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <time.h>

#include "probe.h"

enum { PAUSE_MS = 1 };

uint64_t clock_ns(clockid_t clock) {
    struct timespec now = {0, 0};
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t now_ns(void) { return clock_ns(CLOCK_BOOTTIME); } /* the clock of the start times in /proc */

void close_raw(int descriptor) {
    if (descriptor >= 0) syscall(SYS_close, descriptor);
}

ssize_t read_file(const char *path, char *buffer, size_t size) {
    int descriptor = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return -1;
    size_t used = 0;
    for (long got; used < size - 1; used += (size_t)got)
        if ((got = syscall(SYS_read, descriptor, buffer + used, size - 1 - used)) <= 0) break;
    close_raw(descriptor);
    buffer[used] = 0;
    return (ssize_t)used;
}

ssize_t read_proc(pid_t pid, const char *name, char *buffer, size_t size) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return read_file(path, buffer, size);
}

bool may_grow_a_file(size_t size) {
    struct rlimit limit; /* exceeding it raises SIGXFSZ, in memory too */
    return syscall(SYS_prlimit64, 0, RLIMIT_FSIZE, NULL, &limit) == 0 && limit.rlim_cur >= size;
}

/* Stops at the first page that is not there, where memcpy would crash. Returns the bytes copied. */
size_t read_own_memory(void *into, uintptr_t address, size_t size) {
    struct iovec to = {into, size}, from = {(void *)address, size};
    long got = syscall(SYS_process_vm_readv, own_pid(), &to, 1L, &from, 1L, 0L);
    return got > 0 ? (size_t)got : 0;
}

/* Moves past blanks and a whole number; 0 if there is none. The names of libc's functions for this
   depend on the version of its headers. */
long next_number(const char **text) {
    unsigned long number = 0;
    while (**text == ' ' || **text == '\t' || **text == '+') ++*text;
    for (; **text >= '0' && **text <= '9'; ++*text) number = 10 * number + (unsigned long)(**text - '0');
    return (long)number;
}

struct listing listing_of(pid_t pid, const char *name) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return (struct listing){.descriptor = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC)};
}

/* The next name that is a number above 0. At the end it gives 0, and closes the directory. */
int next_listed(struct listing *listing) {
    enum { LENGTH_AT = 16, NAME_AT = 19 }; /* in a linux_dirent64 */
    for (;;) {
        if (listing->at >= listing->size) {
            listing->at = 0;
            listing->size = syscall(SYS_getdents64, listing->descriptor, listing->entries, sizeof listing->entries);
            if (listing->size <= 0) return close_raw(listing->descriptor), 0;
        }
        const char *entry = listing->entries + listing->at;
        listing->at += (unsigned char)entry[LENGTH_AT];
        long number = next_number(&(const char *){entry + NAME_AT});
        if (number > 0) return (int)number;
    }
}

bool read_mask(pid_t tid, uint64_t mask[MASK_WORDS]) {
    memset(mask, 0, MASK_WORDS * sizeof *mask);
    return syscall(SYS_sched_getaffinity, tid, MASK_WORDS * sizeof *mask, mask) > 0;
}

/* From the text of /proc/PID/stat; 0 if it is not that. */
pid_t parent_in(const char *stat) {
    const char *at = strrchr(stat, ')');
    if (!at || strlen(at) < sizeof ") S") return 0;
    at += strlen(") S");
    return (pid_t)next_number(&at);
}

/* Of this thread. Returns the earlier one. */
uint64_t set_signal_mask(uint64_t blocked) {
    uint64_t before = 0;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &blocked, &before, sizeof blocked);
    return before;
}

void reset_signal_actions(void) {
    const uint64_t default_action[4] = {0};
    for (int number = 1; number < NSIG; number++) syscall(SYS_rt_sigaction, number, default_action, NULL, sizeof(uint64_t));
}

void await_hang_up(int connection, int milliseconds) {
    struct timespec limit = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    struct pollfd awaited = {.fd = connection, .events = POLLRDHUP};
    syscall(SYS_ppoll, &awaited, 1, milliseconds < 0 ? NULL : &limit, NULL, 0);
}

/* Until the other side hangs up or falls silent. It sends a byte now and then while it works. */
void await_work(int connection, int first_ms) {
    enum { SILENCE_S = 2 };
    struct timespec limit = {first_ms / 1000, first_ms % 1000 * 1000000L};
    struct pollfd awaited = {.fd = connection, .events = POLLIN};
    for (;;) {
        long ready = syscall(SYS_ppoll, &awaited, 1, &limit, NULL, 0);
        if (ready < 0 && errno == EINTR) continue; /* as by a child's end; Linux has counted the limit down */
        if (ready <= 0 || syscall(SYS_read, connection, &(char){0}, 1) != 1) return;
        limit = (struct timespec){SILENCE_S, 0};
    }
}

void pause_briefly(void) { await_hang_up(-1, PAUSE_MS); }
