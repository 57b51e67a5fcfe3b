/* What a rank waited for while it started or ended, and the code that made it wait. Addresses are
   kept as files and offsets, since a transport that is not chosen is unloaded at once. */
#include <execinfo.h>
#include <stdio.h>
#include <string.h>

#include "probe.h"

enum { SHORTEST_NS = 1000000, OWN_FRAMES = 4 };

/* No phase may use up the room of those after it. */
static const uint32_t room_until[PHASES] = {MAX_WAITS / 8, MAX_WAITS / 2, MAX_WAITS * 3 / 4, MAX_WAITS, MAX_WAITS};
static bool is_taken; /* whoever finds it so does without, as a sleep can come from a signal handler */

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

static uint32_t file_number(const char *path) {
    path = path_that_fits(path);
    uint32_t used = record->tally.code_files_used, number = 0;
    while (number < used && strcmp(record->code_files[number], path)) number++;
    if (number == used && used < MAX_CODE_FILES) strcpy(record->code_files[record->tally.code_files_used++], path);
    return number;
}

static void add_frame(struct wait *wait, const void *address) {
    struct object object;
    if (wait->depth == MAX_FRAMES || !find_object(address, &object) || is_ours(address)) return;
    wait->frames[wait->depth].file = file_number(object.path);
    wait->frames[wait->depth++].offset = (uint32_t)((uintptr_t)address - object.base);
}

static struct wait *new_wait(enum wait_kind kind, const void *caller, bool unwinds) {
    enum phase phase = present_phase();
    uint32_t used = record->tally.waits_used;
    if (used >= room_until[phase]) return NULL;
    struct wait *wait = &record->waits[used];
    *wait = (struct wait){.kind = kind, .phase = phase, .count = 1, .began_ns = now_ns()};
    void *addresses[MAX_FRAMES + OWN_FRAMES];
    int depth = unwinds ? backtrace(addresses, COUNT(addresses)) : 0;
    for (int i = 0; i < depth; i++) add_frame(wait, addresses[i]);
    if (!wait->depth) add_frame(wait, caller);
    __atomic_store_n(&record->tally.waits_used, used + 1, __ATOMIC_RELEASE);
    return wait;
}

/* Null if there is no room. */
struct wait *open_wait(enum wait_kind kind, const void *caller) {
    if (__atomic_exchange_n(&is_taken, true, __ATOMIC_ACQUIRE)) return NULL;
    struct wait *wait = new_wait(kind, caller, my_lane && my_lane->call);
    __atomic_store_n(&is_taken, false, __ATOMIC_RELEASE);
    return wait;
}

void add_wait(enum wait_kind kind, uint64_t began_ns, const void *caller, const char *detail) {
    static const void *callers[MAX_WAITS];
    KEEP_ERRNO;
    uint64_t took_ns = now_ns() - began_ns;
    if (took_ns < SHORTEST_NS || !owns_record() || __atomic_exchange_n(&is_taken, true, __ATOMIC_ACQUIRE)) return;
    struct wait *wait = NULL;
    for (uint32_t i = 0; i < record->tally.waits_used && !wait; i++)
        if (callers[i] == caller && record->waits[i].phase == present_phase()) wait = &record->waits[i];
    if (wait) wait->count++;
    /* The unwinder is loaded on first use, which only inside an MPI call is known to be safe. */
    else if ((wait = new_wait(kind, caller, my_lane->call))) {
        callers[wait - record->waits] = caller;
        wait->began_ns = began_ns;
        snprintf(wait->detail, DETAIL_BYTES, "%s", detail ?: "");
    }
    if (wait) wait->total_ns += took_ns;
    __atomic_store_n(&is_taken, false, __ATOMIC_RELEASE);
}
