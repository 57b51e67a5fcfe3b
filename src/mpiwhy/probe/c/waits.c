/* What a rank waited for while it started or ended, and a copy of the stack that led there. The
   agent unwinds the copy: libc's backtrace would load a library into the rank. */
#include <stdio.h>

#include "probe.h"

enum { SHORTEST_NS = 1000000, LONGEST_COPY = 32768, PROGRAMS_PART = 2048 };

/* No phase may use up the room of those after it. */
static const uint32_t room_until[PHASES] = {MAX_WAITS / 8, MAX_WAITS / 2, MAX_WAITS * 3 / 4, MAX_WAITS, MAX_WAITS};

enum phase present_phase(void) {
    const uint64_t *at = record->header.at_ns;
    return at[FINALIZE_LEFT] ? EXIT : at[FINALIZE_ENTERED] ? FINALIZE : at[INIT_LEFT] ? RUN : at[INIT_ENTERED] ? INIT : LAUNCH;
}

/* Whether this thread is the one that the rank's start or end waits for. */
bool is_starting_or_ending(void) {
    if (!record || !my_lane) return false;
    enum phase phase = present_phase();
    return phase == LAUNCH ? my_lane == &record->lanes[0] : (phase == INIT || phase == FINALIZE) && my_lane->call;
}

/* Whoever finds it taken does without, as a sleep can come from a signal handler. */
static bool lock_waits(void) { return !__atomic_exchange_n(&record->waits_are_locked, 1, __ATOMIC_ACQUIRE); }
static void unlock_waits(void) { __atomic_store_n(&record->waits_are_locked, 0, __ATOMIC_RELEASE); }

/* Inside an MPI call only: as far as that call, and a little of the program's code above it. */
static void copy_stack(struct wait_entry *wait) {
    if (!my_lane || !my_lane->call) return;
    size_t wanted = my_lane->call_stack + PROGRAMS_PART - wait->site.stack;
    size_t room = STACK_BYTES / MAX_WAITS * room_until[wait->phase] - record->tally.stack_bytes_used;
    if (wanted > LONGEST_COPY) wanted = LONGEST_COPY;
    wait->stack_at = record->tally.stack_bytes_used;
    wait->stack_bytes = (uint32_t)read_own_memory(record->stacks + wait->stack_at, wait->site.stack, wanted < room ? wanted : room);
    record->tally.stack_bytes_used += wait->stack_bytes;
}

static struct wait_entry *new_wait(enum wait_kind kind, struct call_site site) {
    enum phase phase = present_phase();
    uint32_t used = record->tally.waits_used;
    if (used >= room_until[phase]) return NULL;
    struct wait_entry *wait = &record->waits[used];
    *wait = (struct wait_entry){.kind = kind, .phase = phase, .count = 1, .began_ns = now_ns(), .site = site, .objects = share_objects()};
    copy_stack(wait);
    __atomic_store_n(&record->tally.waits_used, used + 1, __ATOMIC_RELEASE);
    return wait;
}

/* Null if there is no room. */
struct wait_entry *open_wait(enum wait_kind kind, struct call_site site) {
    if (!lock_waits()) return NULL;
    struct wait_entry *wait = new_wait(kind, site);
    unlock_waits();
    return wait;
}

void add_wait(enum wait_kind kind, uint64_t began_ns, struct call_site site, const char *detail) {
    KEEP_ERRNO;
    uint64_t took_ns = now_ns() - began_ns;
    if (took_ns < SHORTEST_NS || !owns_record() || !lock_waits()) return;
    struct wait_entry *wait = NULL;
    for (uint32_t i = 0; i < record->tally.waits_used && !wait; i++)
        if (record->waits[i].site.code == site.code && record->waits[i].phase == present_phase()) wait = &record->waits[i];
    if (wait) wait->count++;
    else if ((wait = new_wait(kind, site))) {
        wait->began_ns = began_ns;
        snprintf(wait->detail, DETAIL_BYTES, "%s", detail ?: "");
    }
    if (wait) wait->total_ns += took_ns;
    unlock_waits();
}
