/* What the probe's files offer each other. docs/architecture.md says what a hook may do. */
#ifndef MPIWHY_PROBE_H
#define MPIWHY_PROBE_H

#include <errno.h>
#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <unistd.h>

#include "record.h"

#define EXPORT __attribute__((visibility("default")))
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CALLER ((uintptr_t)__builtin_return_address(0))
#define CALLERS_STACK ((uintptr_t)__builtin_dwarf_cfa())
#define CALL_SITE ((struct call_site){CALLER, CALLERS_STACK, *(uintptr_t *)__builtin_frame_address(0)})

static inline void restore_errno(int *saved) { errno = *saved; }
#define KEEP_ERRNO int saved_errno __attribute__((cleanup(restore_errno))) = errno

/* Integers, handles and pointers all travel in words of this width. */
typedef uintptr_t word;

/* A function that the probe wraps. Each wrapper stands for one definition of the name. */
enum { DEFINITIONS = 2 };
struct hook {
    const char *name;
    void *wrappers[DEFINITIONS], *real[DEFINITIONS];
};

/* The body calls `real`. A wrapper is exported only so that a crashing job's backtrace can name it. */
#define HOOK(type, name, parameters, ...)                                        \
    static struct hook name##_hook;                                              \
    EXPORT type mpiwhy_##name parameters {                                       \
        type(*real) parameters = name##_hook.real[0];                            \
        __VA_ARGS__;                                                             \
    }                                                                            \
    static type mpiwhy_second_##name parameters {                                \
        type(*real) parameters = name##_hook.real[1];                            \
        __VA_ARGS__;                                                             \
    }                                                                            \
    static struct hook name##_hook = {#name, {mpiwhy_##name, mpiwhy_second_##name}, {0}};

#pragma GCC visibility push(hidden)

/* Lists that end with null. */
extern struct hook *const mpi_hooks[], *const mpi_init_hooks[], *const ucx_hooks[];
extern struct hook *const thread_hooks[], *const rest_hooks[], *const jump_hooks[], *const network_hooks[], *const mask_hooks[];

/* kernel.c */
uint64_t now_ns(void);
ssize_t read_file(const char *path, char *buffer, size_t size);
size_t read_own_memory(void *into, uintptr_t address, size_t size);
void close_raw(int descriptor);
long next_number(const char **text);
bool read_mask(pid_t tid, uint64_t mask[MASK_WORDS]);
pid_t parent_in(const char *stat);
uint64_t set_signal_mask(uint64_t blocked);
static inline pid_t own_pid(void) { return (pid_t)syscall(SYS_getpid); }

/* environment.c; everything here is as the process was started */
enum ticket_field { INTERPRETER = 1, OPTIONS = 3 };
bool copy_environment(void);
extern char *first_environment;
extern size_t first_environment_size;
char *entry_in(char *entries, size_t size, const char *name);
const char *setting(const char *name);
long number_in(const char *variable);
long launched_rank(void); /* by the launcher's variables; -1 if it has none */
void read_ticket(const char *variable, enum ticket_field field, char *text, size_t size);
bool has_option(const char *name, long *value);
char *interpreter_setting(void);

/* symbols.c; only for code that the loader runs */
typedef struct dl_phdr_info loaded_object;
const char *soname_of(const loaded_object *object);
bool object_holds(const loaded_object *object, uintptr_t address);
void *symbol_in(const loaded_object *object, const char *name);
void *symbol_anywhere(const char *name);
bool imports(const loaded_object *object, const char *name);
bool wrap(const loaded_object *object, struct hook *const *hooks);
bool is_wrapped(const loaded_object *object, const char *name);
void redirect_import(const loaded_object *object, const char *name, void *replacement);
void finish_wrapping(void);

/* objects.c */
void list_object(const loaded_object *object);
const struct object *object_at(uintptr_t address);
const char *path_of(const struct object *object);
void copy_path(char into[PATH_BYTES], const char *path);
uint32_t share_objects(void);

/* record.c */
extern struct record *record; /* null until this process turns out to be a rank, or part of one */
bool owns_record(void);
bool open_record(void);
void announce_launcher(void);
void note_exit(int status, void *unused);

/* announce.c */
void announce(int record_descriptor);
void say_farewell(void);
int claim_node(void);
int tell_agent(char kind, int descriptor, int patience_s);
void await_hang_up(int connection, int milliseconds);
void pause_briefly(void);

/* agent_start.c; either descriptor may be -1 */
void start_agent(int listener, int step_lock);
void announce_later(int record_descriptor);

/* ancestry.c */
bool has_same_rank(pid_t pid);
void describe_process(struct record *into);

/* srun.c */
void keep_preload_of_srun(char **argv);

/* lanes.c */
extern THREAD_LOCAL struct lane *my_lane;
struct lane *own_lane(void);
struct lane *adopt_thread(void);
void open_main_lane(void);
void watch_thread_ends(const loaded_object *threads_library);
void mark(enum moment moment);

/* rests.c */
void stand_aside(void);

/* waits.c */
enum phase present_phase(void);
bool is_starting_or_ending(void);
struct wait_entry *open_wait(enum wait_kind kind, struct call_site site);
void add_wait(enum wait_kind kind, uint64_t began_ns, struct call_site site, const char *detail);

/* fences.c */
void watch_fences_of(const loaded_object *object);
void confirm_fences_are_seen(void);

/* lifecycle.c */
struct mpi_library {
    uintptr_t anchor; /* an address inside it */
    int (*get_version)(char *, int *), (*comm_rank)(word, int *), (*comm_size)(word, int *);
    word comm_world; /* 0 for an ABI that is not known: a wrong handle would end the job */
    bool has_mpich_abi;
    const bool *yields;
    int (*add_progress_callback)(int (*)(void));
    bool (*set_yielding)(bool);
    int (*start_async)(int (*)(void *), void *, int);
};
extern bool has_wrapped_mpi;
void meet_mpi(const loaded_object *object);
void entering_init(const void *real_init);
void left_init(int error, bool has_world, const void *real_init);
void entering_finalize(void);
void left_finalize(void);

/* idle.c */
static inline bool asked_to_idle(void) { return record && record->control.idle; }
int32_t idle_from_the_start(void);
bool may_idle(void);
void prepare_to_idle(const struct mpi_library *library);

/* masks.c */
void leave_pinned_mask(void);

/* share.c */
long local_ranks(void);
long count_cpus(const uint64_t mask[MASK_WORDS]);
long cpus_of(pid_t pid);
long quota_cpus(void);

/* guard.c */
extern bool guard_is_on;
void start_guard(void);
void guard_sees_object(const loaded_object *object);
void guard_sees_new_objects(void);
void guard_sees_start(const char *library_version, int yields);

#pragma GCC visibility pop

#endif
