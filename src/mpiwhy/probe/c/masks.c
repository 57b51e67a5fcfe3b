/* Under --cure, hides from the program that its threads were moved. A pool sizes itself by the mask,
   and the size of a pool can change a result. */
#include <string.h>

#include "probe.h"

enum { MASK_SIZE = MASK_WORDS * sizeof(uint64_t) };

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
