/* Who this process is and who started it, taken now because a short launch is gone before the
   agent can look. The record's text is a run of fields: a tag byte, a 32-bit length, the bytes.
   Each process gives stat, executable, arguments and mask; the rank's environment comes last. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "probe.h"

enum { FIELD_HEAD = 5, MAX_ANCESTORS = 24, ARGUMENT_BYTES = 8192, VALUE_BYTES = 4096, ENVIRON_BYTES = 1 << 21 };

static bool has_entry(const char *entries, size_t size, const char *name, const char *value) {
    size_t length = strlen(name);
    for (const char *entry = entries; entry < entries + size; entry += strlen(entry) + 1)
        if (!strncmp(entry, name, length) && entry[length] == '=') return !strcmp(entry + length + 1, value);
    return false;
}

/* The children of a rank inherit its variables; only the outermost process stands for the rank. */
bool has_same_rank(pid_t pid) {
    static const char *const identity[] = IDENTITY_VARIABLES;
    char path[40];
    char *entries = mmap(NULL, ENVIRON_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (entries == MAP_FAILED) return false;
    snprintf(path, sizeof path, "/proc/%d/environ", pid);
    ssize_t size = read_file(path, entries, ENVIRON_BYTES);
    bool same = size > 0;
    for (size_t i = 0; same && i < COUNT(identity); i++) {
        const char *value = getenv(identity[i]);
        same = !value || has_entry(entries, (size_t)size, identity[i], value);
    }
    munmap(entries, ENVIRON_BYTES);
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
    pid_t parent = 0;
    if (!room_for(into, 2 * ARGUMENT_BYTES)) return 0;

    char *stat = room_for(into, 0);
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    ssize_t size = read_file(path, stat, 1024);
    const char *name_end = size > 0 ? strrchr(stat, ')') : NULL;
    if (!name_end || sscanf(name_end, ") %*c %d", &parent) != 1) return 0;
    close_field(into, 's', size);

    snprintf(path, sizeof path, "/proc/%d/exe", pid);
    close_field(into, 'x', readlink(path, room_for(into, 0), 1024));
    snprintf(path, sizeof path, "/proc/%d/cmdline", pid);
    close_field(into, 'a', read_file(path, room_for(into, 0), ARGUMENT_BYTES));

    uint64_t mask[MASK_WORDS] = {0};
    sched_getaffinity(pid, sizeof mask, (cpu_set_t *)mask);
    memcpy(room_for(into, 0), mask, sizeof mask);
    close_field(into, 'm', sizeof mask);
    return parent;
}

void describe_process(struct record *into) {
    pid_t pid = getpid();
    for (int depth = 0; pid > 1 - (depth == 0) && depth < MAX_ANCESTORS; depth++) pid = describe(into, pid);

    char *space = room_for(into, VALUE_BYTES);
    if (space) close_field(into, 'c', read_file("/proc/self/cgroup", space, VALUE_BYTES));
    size_t used = 0;
    for (char **entry = environ; entry && *entry; entry++) {
        size_t size = strlen(*entry) + 1;
        if (size > VALUE_BYTES || !(space = room_for(into, used + size))) continue;
        memcpy(space + used, *entry, size);
        used += size;
    }
    if (used) close_field(into, 'e', (ssize_t)used);
}
