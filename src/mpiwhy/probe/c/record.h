/* The record that a rank shares with its node's agent. layout.py is the reader's side of it. */
#ifndef MPIWHY_RECORD_H
#define MPIWHY_RECORD_H

#include <stddef.h>
#include <stdint.h>

#include "tables.h"

enum moment { LOADED, INIT_ENTERED, INIT_LEFT, FINALIZE_ENTERED, FINALIZE_LEFT, EXITED, MOMENTS };

enum phase { LAUNCH, INIT, RUN, FINALIZE, EXIT, PHASES };
enum wait_kind { FENCE, BARRIER, SLEEP, LOOKUP };

struct counters {
    uint64_t run_ns, queue_ns, slices;
};

/* A thread, and the later threads that replace it with the same entry function. Thousands of
   short threads so take as many lanes as were alive at once. */
struct lane {
    /* Written by the lane's thread alone, and sampled by the agent. */
    volatile uint16_t call;  /* the outermost MPI call in flight, or 0 */
    volatile uint8_t resting; /* inside a yield or a sleep */
    volatile uint8_t polling; /* the last MPI call was a poll that found nothing */
    volatile int32_t tid;     /* 0 between threads */
    volatile uint64_t call_site, calls, empty_polls, yields;

    uint32_t origin, unused;
    uint64_t born_ns;
    struct counters retired; /* of the threads that have ended */
    struct counters marks[MOMENTS];
    uint64_t mask[MASK_WORDS];

    uint64_t taken;
    void *(*start)(void *);
    void *argument;
} __attribute__((aligned(128)));

struct origin {
    uint64_t entry, offset; /* of the threads' entry function, in memory and in its file */
    char path[PATH_BYTES];
};

struct header {
    uint64_t layout;
    int32_t pid, world_rank, world_size, yields_when_idle;
    uint32_t lanes_used, origins_used, text_used, threads_untracked;
    uint64_t at_ns[MOMENTS];
    char library_path[PATH_BYTES], library_version[VERSION_BYTES];
} __attribute__((aligned(128)));

struct tally {
    int32_t exit_status; /* -1 until exit() */
    uint32_t has_aborted, has_joined, sees_fences, waits_used, code_files_used, ports_used, links_used;
    uint32_t fences[PHASES], connects[PHASES];
    uint32_t ports[MAX_PORTS]; /* on which the rank listens */
};

/* The only part that the agent writes. */
struct control {
    volatile int32_t idle; /* 0, IDLE_YIELDS, or nanoseconds of sleep */
    uint32_t has_idle_hook, pool_size, is_pinned;
    uint64_t pinned[MASK_WORDS], wide[MASK_WORDS];
};

/* One fence, or all the sleeps or name lookups that one place made in one phase. */
struct wait {
    uint8_t kind, phase, collects, depth;
    uint32_t count;
    uint64_t began_ns, total_ns; /* the latter is 0 until a fence completes */
    char detail[DETAIL_BYTES];
    struct {
        uint32_t file, offset;
    } frames[MAX_FRAMES];
};

/* Where a TCP connection went. IPv4 addresses are mapped into IPv6. */
struct link {
    uint8_t address[16];
    uint16_t port;
    uint8_t phase, unused;
};

struct record {
    struct header header;
    struct lane lanes[MAX_LANES];
    struct origin origins[MAX_ORIGINS];
    struct tally tally;
    struct control control;
    struct wait waits[MAX_WAITS];
    char code_files[MAX_CODE_FILES][PATH_BYTES];
    struct link links[MAX_LINKS];
    volatile uint8_t has_yielded_in[MAX_CALLS]; /* by call; 0 is outside MPI */
    char text[TEXT_BYTES]; /* see ancestry.c */
};

_Static_assert(sizeof(struct header) == HEADER_BYTES, "layout.py disagrees");
_Static_assert(sizeof(struct lane) == LANE_BYTES, "layout.py disagrees");
_Static_assert(offsetof(struct lane, mask) == MASK_AT, "layout.py disagrees");
_Static_assert(offsetof(struct record, text) == TEXT_AT, "layout.py disagrees");
_Static_assert(sizeof(struct record) == RECORD_BYTES, "layout.py disagrees");

#endif
