/* The record that a rank shares with its node's agent. layout.py is the reader's side of it. */
#ifndef MPIWHY_RECORD_H
#define MPIWHY_RECORD_H

#include <stddef.h>
#include <stdint.h>

#include "tables.h"

enum timestamp { LOADED, INIT_ENTERED, INIT_LEFT, FINALIZE_ENTERED, FINALIZE_LEFT, EXITED, TIMESTAMPS };

enum phase { LAUNCH, INIT, RUN, FINALIZE, EXIT, PHASES };
enum wait_kind { FENCE, BARRIER, SLEEP, LOOKUP };

struct counters {
    uint64_t run_ns, queue_ns, slices;
};

/* A thread, and the later threads that replace it with the same entry function. Thousands of
   short threads so take as many slots as were alive at once. */
struct thread_slot {
    /* Written by the slot's thread alone, and sampled by the agent. */
    volatile uint16_t call;  /* the outermost MPI call in flight, or 0 */
    volatile uint8_t yielding; /* inside a yield or a sleep */
    volatile uint8_t polling; /* the last MPI call was a poll that found nothing */
    volatile int32_t tid;     /* 0 between threads */
    volatile uint64_t call_site, call_stack, calls, empty_polls, yields;

    uint32_t origin, unused;
    uint64_t first_used_ns;
    struct counters ended; /* of the threads that have ended */
    struct counters counters_at[TIMESTAMPS];
    uint64_t mask[MASK_WORDS];

    uint64_t taken, created_ns; /* when its present thread was asked for */
    void *(*start)(void *);
    void *argument;
} __attribute__((aligned(128)));

struct origin {
    uint64_t entry, offset; /* of the threads' entry function, in memory and in its file */
    char path[PATH_BYTES];
};

struct header {
    uint64_t layout;
    int32_t pid, sender, world_rank, world_size, yields_when_idle;
    uint32_t has_wrapped_mpi, slots_used, origins_used, text_used, threads_untracked;
    uint64_t at_ns[TIMESTAMPS];
    char library_path[PATH_BYTES], library_version[VERSION_BYTES];
} __attribute__((aligned(128)));

struct totals {
    int32_t exit_status; /* -1 until exit() */
    uint32_t has_aborted, has_joined, sees_fences, waits_used, stack_bytes_used, ports_used, connections_used;
    uint32_t fences[PHASES], connects[PHASES];
    uint32_t ports[MAX_PORTS]; /* on which the rank listens */
};

/* The only part that the agent writes. */
struct control {
    volatile int32_t idle; /* 0, IDLE_YIELDS, or nanoseconds of sleep */
    uint32_t has_idle_hook;
    uint32_t move, unused; /* 0, MOVE_PINS or MOVE_SPREADS */
    uint64_t given[MASK_WORDS], own[MASK_WORDS]; /* by that move, and before it */
};

/* The registers of a caller that unwinding needs. */
struct call_site {
    uint64_t code, stack, frame;
};

/* One fence, or all the sleeps or name lookups that one place made in one phase. */
struct wait_entry {
    uint8_t kind, phase, collects, unused;
    uint32_t count;
    uint64_t began_ns, total_ns; /* the latter is 0 until a fence completes */
    char detail[DETAIL_BYTES];
    struct call_site site;
    uint32_t stack_at, stack_bytes; /* in the record's `stacks` */
    uint64_t objects;               /* how many were listed then */
};

/* The program or a library. */
struct object {
    uint64_t start, end, base, code_start, code_end, path_at;
};

struct objects {
    uint32_t count, path_bytes;
    struct object entries[MAX_OBJECTS];
    char paths[OBJECT_PATH_BYTES];
};

/* Where a TCP connection went. IPv4 addresses are mapped into IPv6. */
struct connection {
    uint8_t address[16];
    uint16_t port;
    uint8_t phase, unused;
};

struct record {
    struct header header;
    struct thread_slot slots[MAX_SLOTS];
    struct origin origins[MAX_ORIGINS];
    struct totals totals;
    struct control control;
    struct wait_entry waits[MAX_WAITS];
    char stacks[STACK_BYTES];
    struct objects objects;
    struct connection connections[MAX_CONNECTIONS];
    volatile uint8_t has_yielded_in[MAX_CALLS]; /* by call; 0 is outside MPI */
    uint32_t slots_are_locked, waits_are_locked;
    char text[TEXT_BYTES]; /* see record.c; the environment follows the record */
};

_Static_assert(sizeof(struct header) == HEADER_BYTES, "layout.py disagrees");
_Static_assert(sizeof(struct thread_slot) == SLOT_BYTES, "layout.py disagrees");
_Static_assert(offsetof(struct thread_slot, mask) == MASK_AT, "layout.py disagrees");
_Static_assert(offsetof(struct record, text) == TEXT_AT, "layout.py disagrees");
_Static_assert(sizeof(struct record) == RECORD_BYTES, "layout.py disagrees");

#endif
