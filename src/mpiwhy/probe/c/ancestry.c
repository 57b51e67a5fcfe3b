/* Who this process is and who started it, taken now because a short launch is gone before the
   agent can look. The record's text is a run of fields: a tag byte, a 32-bit length, the bytes.
   Each process gives stat, executable, arguments and mask. The rank's environment follows the record. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "probe.h"

enum { FIELD_HEAD = 5, MAX_ANCESTORS = 24, ARGUMENT_BYTES = 8192, CGROUP_BYTES = 4096, LINK_BYTES = 1024, ENVIRON_BYTES = 6 << 20 };

/* The children of a rank inherit its variables; only the outermost process stands for the rank. */
bool has_same_rank(pid_t pid) {
    static const char *const identity[] = IDENTITY_VARIABLES;
    char path[40];
    char *entries = (char *)syscall(SYS_mmap, NULL, (long)ENVIRON_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0L);
    if (entries == MAP_FAILED) return false;
    snprintf(path, sizeof path, "/proc/%d/environ", pid);
    ssize_t size = read_file(path, entries, ENVIRON_BYTES);
    bool same = size > 0;
    for (size_t i = 0; same && i < COUNT(identity); i++) {
        const char *ours = entry_in(first_environment, first_environment_size, identity[i]);
        same = !ours || !strcmp(ours, entry_in(entries, (size_t)size, identity[i]) ?: "");
    }
    syscall(SYS_munmap, entries, (long)ENVIRON_BYTES);
    return same;
}

static char *room_for(struct record *into, size_t size) {
    size_t start = into->header.text_used + FIELD_HEAD;
    return start + size <= sizeof into->text ? into->text + start : NULL;
}

static void close_field(struct record *into, char tag, ssize_t size) {
    uint32_t length = size > 0 ? (uint32_t)size : 0;
    into->text[into->header.text_used] = tag;
    memcpy(into->text + into->header.text_used + 1, &length, sizeof length);
    into->header.text_used += FIELD_HEAD + length;
}

/* Returns the parent's pid, or 0 where the chain ends. */
static pid_t describe(struct record *into, pid_t pid) {
    char path[40];
    if (!room_for(into, 2 * ARGUMENT_BYTES)) return 0;

    char *stat = room_for(into, 0);
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    ssize_t size = read_file(path, stat, 1024);
    if (size <= 0) return 0;
    pid_t parent = parent_in(stat);
    close_field(into, 's', size);

    snprintf(path, sizeof path, "/proc/%d/exe", pid);
    close_field(into, 'x', syscall(SYS_readlinkat, AT_FDCWD, path, room_for(into, 0), (long)LINK_BYTES));
    snprintf(path, sizeof path, "/proc/%d/cmdline", pid);
    close_field(into, 'a', read_file(path, room_for(into, 0), ARGUMENT_BYTES));

    uint64_t mask[MASK_WORDS];
    read_mask(pid, mask);
    memcpy(room_for(into, 0), mask, sizeof mask);
    close_field(into, 'm', sizeof mask);
    return parent;
}

void describe_process(struct record *into) {
    pid_t pid = own_pid();
    for (int depth = 0; pid > 1 - (depth == 0) && depth < MAX_ANCESTORS; depth++) pid = describe(into, pid);

    if (room_for(into, CGROUP_BYTES + LINK_BYTES)) {
        close_field(into, 'c', read_file("/proc/self/cgroup", room_for(into, 0), CGROUP_BYTES));
        close_field(into, 'n', syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/ns/mnt", room_for(into, 0), 64L));
    }
    memcpy(into + 1, first_environment, first_environment_size);
}
