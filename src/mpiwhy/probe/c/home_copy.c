/* A copy of the probe in the user's home directory, for containers that lack its own folder. Most
   have that directory, on every node, and a file there outlasts any process. */
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

#include "probe.h"

enum { LONGEST_HOME = 512, FOLDER_BYTES = LONGEST_HOME + 128, NAME_BYTES = 32 };

static bool is_ours_alone(const char *path) {
    struct stat found;
    return syscall(SYS_newfstatat, AT_FDCWD, path, &found, 0) == 0 && found.st_uid == syscall(SYS_geteuid) && !(found.st_mode & (S_IWGRP | S_IWOTH));
}

/* Each build has its own, so a copy that is in use never changes. False if another user could put a
   library there, or the loader could not use it. */
static bool find_folder(const struct stat *probe, bool makes_it, char folder[FOLDER_BYTES]) {
    char build[64];
    struct statfs mount;
    snprintf(build, sizeof build, "/probe-%lx-%lx", (long)probe->st_size, (long)probe->st_mtime);
    const char *home = initial_value("HOME") ?: "", *const parts[] = {home, "/.cache", "/mpiwhy", build};
    if (*home != '/' || strlen(home) > LONGEST_HOME || home[strcspn(home, ": $")]) return false;
    for (size_t i = 0, length = 0; i < COUNT(parts); i++) {
        length += (size_t)snprintf(folder + length, FOLDER_BYTES - length, "%s", parts[i]);
        if (i && makes_it) syscall(SYS_mkdirat, AT_FDCWD, folder, 0700);
        if (!is_ours_alone(folder)) return false;
    }
    return syscall(SYS_statfs, folder, &mount) == 0 && !(mount.f_flags & ST_NOEXEC);
}

bool find_home_copy(int probe, char *path, size_t size) {
    char folder[FOLDER_BYTES];
    struct stat original;
    if (syscall(SYS_fstat, probe, &original) != 0 || !find_folder(&original, false, folder)) return false;
    snprintf(path, size, "%s/libmpiwhy.so", folder);
    return is_ours_alone(path);
}

/* Of many processes that start at once, one writes it. It gets its name only when it is whole. */
void make_home_copy(int probe) {
    char folder[FOLDER_BYTES], part[FOLDER_BYTES + NAME_BYTES], whole[FOLDER_BYTES + NAME_BYTES];
    struct stat original;
    if (syscall(SYS_fstat, probe, &original) != 0 || !may_grow_a_file((size_t)original.st_size) || !find_folder(&original, true, folder)) return;
    snprintf(part, sizeof part, "%s/part", folder);
    snprintf(whole, sizeof whole, "%s/libmpiwhy.so", folder);
    int copy = is_ours_alone(whole) ? -1 : (int)syscall(SYS_openat, AT_FDCWD, part, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0700);
    if (copy < 0) return;
    bool is_written = syscall(SYS_sendfile, copy, probe, &(off_t){0}, original.st_size) == original.st_size;
    if (syscall(SYS_close, copy) == 0 && is_written) syscall(SYS_linkat, AT_FDCWD, part, AT_FDCWD, whole, 0);
    syscall(SYS_unlinkat, AT_FDCWD, part, 0);
}
