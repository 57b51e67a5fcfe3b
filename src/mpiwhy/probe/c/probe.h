/* What the probe's files offer each other. Nothing is exported unless it says EXPORT. */
#ifndef MPIWHY_PROBE_H
#define MPIWHY_PROBE_H

#include <errno.h>
#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "record.h"

#define EXPORT __attribute__((visibility("default")))
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define CALLER __builtin_return_address(0)
#define COUNT(array) (sizeof(array) / sizeof *(array))

static inline void restore_errno(int *saved) { errno = *saved; }
#define KEEP_ERRNO int saved_errno __attribute__((cleanup(restore_errno))) = errno

#pragma GCC visibility push(hidden)

/* record.c */
extern struct record *record; /* null until this process turns out to be a rank, or part of one */
bool owns_record(void);
bool open_record(void);
long launched_rank(void); /* by the launcher's variables; -1 if it has none */
static inline bool carries_rank(void) { return launched_rank() >= 0; }
uint64_t now_ns(void);
ssize_t read_file(const char *path, char *buffer, size_t size);

/* ticket.c */
enum ticket_field { INTERPRETER = 1, OPTIONS = 3 };
void read_ticket(const char *variable, enum ticket_field field, char *text, size_t size);
bool has_option(const char *name, long *value);
char *interpreter_setting(void);

/* announce.c */
void announce(int record_descriptor);
void say_farewell(void);
int claim_node(void);
int tell_agent(char kind, int descriptor);
void await_hang_up(int connection, int milliseconds);
void pause_briefly(void);
void close_raw(int descriptor);

/* agent_start.c; either descriptor may be -1 */
void start_agent(int listener, int step_lock);

/* ancestry.c */
bool has_same_rank(pid_t pid);
void describe_process(struct record *into);

/* srun.c */
void keep_preload_of_srun(char **argv);

/* lanes.c */
extern __thread struct lane *my_lane __attribute__((tls_model("initial-exec")));
struct lane *adopt_thread(void);
void open_main_lane(void);
void forget_lanes(void);
void mark(enum moment moment);

/* libc_hooks.c */
void resolve_libc(void);
extern int (*real_pthread_create)(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

/* waits.c */
enum phase present_phase(void);
bool is_starting_or_ending(void);
struct wait *open_wait(enum wait_kind kind, const void *caller);
void add_wait(enum wait_kind kind, uint64_t began_ns, const void *caller, const char *detail);

/* fences.c */
void *fence_hook(const char *name, const char *object_path);
void confirm_fences_are_seen(void);

/* idle.c */
static inline bool asked_to_idle(void) { return record && record->control.idle; }
void read_idle_options(void);
void *idle_hook(const char *name, const char *object_path);
void prepare_to_idle(const char *library);

/* share.c */
long number_in(const char *variable);
long local_ranks(void);
long cpus_of(pid_t pid);
long quota_cpus(void);
long node_cpus(void);

/* pool_sizes.c */
void size_pools(void);
uint32_t pool_size_given(void);
void leave_pinned_mask(void);

/* network.c */
void resolve_network(void);

/* objects.c */
struct object {
    ElfW(Addr) base;
    const char *path;
    const ElfW(Phdr) *segments;
    int segment_count;
};
bool find_object(const void *address, struct object *found);
const char *path_that_fits(const char *path);
bool is_ours(const void *address);
uintptr_t dynamic_value(const struct object *object, ElfW(Sxword) tag);
const void *dynamic_table(const struct object *object, ElfW(Sxword) tag);
void *symbol_in(const char *path, const char *name);
void *find_real(const char *name, const void *caller, bool exported);

/* optional_calls.c */
void hook_loaded_objects(void);

/* guard.c */
bool guard_is_on(void);
void guard_sees_object(const char *path);
void guard_sees_start(const void *real_init);

/* lifecycle.c */
struct library_facts {
    char version[VERSION_BYTES];
    int yields; /* -1 if the library does not say */
};
void read_library_facts(const void *real_init, struct library_facts *facts);
void entering_init(const void *real_init);
void left_init(int error, bool has_world, const void *real_init);
void entering_finalize(void);
void left_finalize(void);

/* The generated wrappers. */
struct optional_call {
    const char *name;
    void *wrapper;
};
extern const struct optional_call optional_calls[OPTIONAL_CALL_COUNT];

#pragma GCC visibility pop

#endif
