/* What the probe's files offer each other. docs/architecture.md says what a hook may do.

   Calls run one way, from the hooks down to the record: a file uses only those that are listed
   before it here. tests/unit/probe/test_build.py holds the compiled files to that order. */
#ifndef MPIWHY_PROBE_H
#define MPIWHY_PROBE_H

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <unistd.h>

#include "record.h"

/* An image's glibc may be older than 2.17, and the loader would end a program for lack of these. */
#pragma weak clock_gettime
#pragma weak getauxval

#define EXPORT __attribute__((visibility("default")))
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define RARE __attribute__((cold))
#define SPREAD(...) __VA_ARGS__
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
    RARE static type mpiwhy_second_##name parameters {                           \
        type(*real) parameters = name##_hook.real[1];                            \
        __VA_ARGS__;                                                             \
    }                                                                            \
    static struct hook name##_hook = {#name, {mpiwhy_##name, mpiwhy_second_##name}, {0}};

#pragma GCC visibility push(hidden)

/* ---- What the process can find out about itself ---- */

/* kernel.c */
uint64_t clock_ns(clockid_t clock);
uint64_t now_ns(void);
ssize_t read_file(const char *path, char *buffer, size_t size);
ssize_t read_proc(pid_t pid, const char *name, char *buffer, size_t size);
bool may_grow_a_file(size_t size);
size_t read_own_memory(void *into, uintptr_t address, size_t size);
void close_raw(int descriptor);
long next_number(const char **text);
struct listing {
    int descriptor;
    long at, size;
    char entries[2048];
};
struct listing listing_of(pid_t pid, const char *name);
int next_listed(struct listing *listing);
bool read_mask(pid_t tid, uint64_t mask[MASK_WORDS]);
pid_t parent_in(const char *stat);
uint64_t set_signal_mask(uint64_t blocked);
void reset_signal_actions(void);
void await_hang_up(int connection, int milliseconds);
void await_work(int connection, int first_ms);
void pause_briefly(void);
static inline pid_t own_pid(void) { return (pid_t)syscall(SYS_getpid); }
static inline pid_t own_tid(void) { return (pid_t)syscall(SYS_gettid); }

/* environment.c; everything here is as the process was started */
enum bootstrap_field { INTERPRETER = 1, OPTIONS = 3, PACKAGES };
bool copy_environment(void);
extern char *initial_environment;
extern size_t initial_environment_size;
const char *initial_value(const char *name);
long number_in(const char *variable);
long launched_rank(void); /* by the launcher's variables; -1 if it has none */
bool is_worker(void);     /* of a launcher whose ranks use no MPI, as torchrun's */
bool is_only_rank(void);
bool has_same_rank(pid_t pid);
void read_bootstrap_field(const char *variable, enum bootstrap_field field, char *text, size_t size);
char **interpreter_variables(void);
bool has_option(const char *name, long *value);
int32_t initial_idle_mode(void);

/* slurm.c */
bool in_slurm_step(const char **job, const char **step);
bool slurm_kills_orphans(void);
bool is_slurms_task_script(void);
long slurm_tasks_here(void);
void keep_preload_of_srun(const char *program, char **argv);

/* home_copy.c; `probe` is a descriptor of the probe's file */
void make_home_copy(int probe);
bool find_home_copy(int probe, char *path, size_t size);

/* containers.c */
void pass_into_container(const char *program, char **argv);
void pass_on_in_container(void);
bool is_passed_probe(const char *path);

/* symbols.c; only for code that the loader runs */
typedef struct dl_phdr_info loaded_object;
const char *soname_of(const loaded_object *object);
void *symbol_in(const loaded_object *object, const char *name);
void *symbol_anywhere(const char *name);
bool imports(const loaded_object *object, const char *name);
bool wrap(const loaded_object *object, struct hook *const *hooks);
bool is_wrapped(const loaded_object *object, const char *name);
void redirect_import(const loaded_object *object, const char *name, void *replacement);
void redirect_imports(const loaded_object *object, struct hook *const *hooks);
void finish_wrapping(void);

/* ---- The record, and its way to the agent ---- */

/* record.c */
extern struct record *record; /* null until this process turns out to be a rank, or part of one */
extern bool has_wrapped_mpi;  /* kept here until there is a record */
struct record *new_record(int *descriptor);
size_t record_size(void);
bool owns_record(void);
enum phase present_phase(void);
void note_exit(int status);
static inline bool asked_to_idle(void) { return record && record->control.idle; }

/* objects.c */
void list_object(const loaded_object *object);
const struct object *object_at(uintptr_t address);
const char *path_of(const struct object *object);
void copy_path(char into[PATH_BYTES], const char *path);
uint32_t copy_objects_to_record(void);

/* sched.c */
extern THREAD_LOCAL struct thread_slot *my_slot;
struct thread_slot *own_slot(void);
struct thread_slot *take_slot(uintptr_t entry);
void occupy_slot(struct thread_slot *slot);
struct thread_slot *adopt_thread(void);
void open_main_slot(void);
void watch_thread_ends(const loaded_object *threads_library);
void take_timestamp(enum timestamp timestamp);

/* timers.c */
bool is_timing_here(void); /* in the run phase, and in no forked child */
void start_timing(void);
void stop_timing(void);
struct site *begin_timed(struct thread_slot *slot, uint64_t key, uint64_t hot_key); /* null if it is not timed after all */
uint64_t end_timed(struct thread_slot *slot, uint64_t key); /* how long it took; 0 if not known */
static inline uint32_t hash_of(uint64_t key) { return (uint32_t)key * 0x61c88647u >> 24; }
static inline bool is_script_line(uint64_t key) { return key % (1ull << CALL_SHIFT) <= MAX_SCRIPT_LINES; }
static inline uint64_t key_of(const struct thread_slot *slot, uint64_t call, uintptr_t caller) {
    return call << CALL_SHIFT | (slot->binding_caller ?: caller);
}

/* Tells sites apart as well as their keys do, and is quicker to make. */
static inline uint64_t hot_key_of(const struct thread_slot *slot, uint64_t call, uintptr_t caller) {
    return caller + slot->binding_caller + call * 0x200003;
}

/* Counts the call if so. */
static inline bool goes_untimed(struct thread_slot *slot, uint64_t key) {
    int64_t left = slot->untimed_left - 1;
    slot->untimed_left = left;
    if (unlikely(left < 0)) return false;
    struct hot_site *entry = &slot->timer->hot[hash_of(key)];
    return unlikely(entry->key != key) ? false : (entry->calls++, true);
}

/* A call that is not MPI's. Only a thread that calls MPI has a timer; for another, `slot` is null. */
struct own_call {
    struct thread_slot *slot;
    uint64_t key;
};

static inline struct own_call begin_own_call(uint64_t call, uintptr_t caller) {
    struct own_call own = {my_slot, call << CALL_SHIFT | caller};
    if (!own.slot || !own.slot->timer) return (struct own_call){0};
    own.slot->is_in_libc = 1;
    __atomic_signal_fence(__ATOMIC_SEQ_CST); /* a signal handler may write too */
    if (!goes_untimed(own.slot, own.key)) begin_timed(own.slot, own.key, own.key);
    return own;
}

static inline uint64_t end_own_call(struct own_call own) {
    if (!own.slot) return 0;
    own.slot->is_in_libc = 1; /* a call from inside it may have cleared this */
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    uint64_t ns = unlikely(own.slot->untimed_left < 0) ? end_timed(own.slot, own.key) : 0;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    own.slot->is_in_libc = 0;
    return ns;
}

/* files.c */
int file_behind(int descriptor);
void forget_descriptor(int descriptor);
void forget_descriptors(void);
int open_handle(word handle, const char *path);
int file_behind_handle(word handle);
void count_request(struct timer *timer, int file, enum request request, int64_t bytes, uint64_t ns, bool is_text);

/* socket.c */
int claim_node(void);
int claim_step(void);
int send_to_agent(char kind, int descriptor, int patience_s);

/* agent.c */
bool open_record(void);
struct record *report_launcher(void); /* null if there is none */
void await_agent_exit(void);

/* site.c */
bool has_opted_out(void);
bool may_be_parallel(void);
bool is_a_question(int argc, char **argv);
bool start_site_run(void);
void keep_opt_out(void);
bool is_sites_command(void);
void report_end(int status);

/* ---- The hooks. Each list of them ends with null. ---- */

/* tcp.c */
extern struct hook *const tcp_hooks[];

/* io.c */
extern struct hook *const io_hooks[], *const variadic_io_hooks[], *const fortran_io_hooks[], *const iostream_hooks[];

/* output.c */
void keep_output_in(struct record *launchers);

/* ending.c */
extern struct hook *const ending_hooks[];
void at_unload(void);
void watch_exit(const loaded_object *libc);

/* openmp.c */
extern struct hook *const openmp_hooks[];

/* python.c */
void watch_mpi4py(const loaded_object *library);
void watch_worker(const loaded_object *library);

/* fences.c */
extern struct hook *const lookup_hooks[];
bool is_starting_or_ending(void);
void add_wait(enum wait_kind kind, uint64_t began_ns, struct call_site site, const char *detail);
void watch_fences_of(const loaded_object *object);
void confirm_fences_are_seen(void);

/* yields.c */
extern struct hook *const yield_hooks[];
void give_up_cpu(void);

/* cure.c */
struct mpi_library {
    uintptr_t anchor, start, end; /* an address inside it, and where it lies */
    int (*get_version)(char *, int *), (*comm_rank)(word, int *), (*comm_size)(word, int *);
    int (*query_thread)(int *), (*remote_size)(word, int *), (*remote_group)(word, word *);
    word comm_self, comm_null, request_null;
    uint32_t named_handles[NAMED_COUNT];
    word comm_world; /* 0 for an ABI that is not known: a wrong handle would end the job */
    bool has_mpich_abi;
    word in_place;
    int any_source;
    int (*type_size)(word, int *), (*test_inter)(word, int *), (*comm_group)(word, word *), (*group_free)(word *);
    int (*translate_ranks)(word, int, const int *, word, int *);
    const bool *yields;
    int (*add_progress_callback)(int (*)(void));
    bool (*set_yielding)(bool);
    int (*start_async)(int (*)(void *), void *, int);
};
extern struct hook *const ucx_hooks[], *const mask_hooks[];
bool may_idle(void);
void prepare_to_idle(const struct mpi_library *library);
void leave_pinned_mask(void);

/* communicators.c */
struct shape { /* see shapes.py */
    int8_t role, part, lineage, has_wide_counts, is_persistent, is_poll, runs_callbacks, is_layered, has_equal_amounts;
    int16_t family;
    int8_t buffer, count, type, peer, communicator, handle, destination, sent_tag, source, tag, root, operator, colour;
    int8_t made, freed, request, requests, request_count, done, flag;
};
extern const struct shape shapes[];
extern struct matching *tables; /* null until MPI has started */
extern struct mpi_library matched_library;
extern bool tables_are_shared, tables_are_private; /* among threads; both false if they are not kept */
extern struct recent { /* the communicator that was used last; no handle matches unless the tables are private */
    word mask, handle;
    struct matching *tables;
    struct communicator *communicator;
    uint64_t channel_id;
    uint32_t first_channel;
    bool has_wide_handles;
} recent;
bool take_lock(void);
void release_lock(void);
struct communicator *communicator_of(word handle);
void close_communicator(struct communicator *communicator);
struct communicator *add_copy(const struct pending_call *call, word handle);
uint64_t count_collective(struct communicator *communicator, uint64_t key, int root, int count, uint32_t datatype, uint32_t operator);
void start_matching(const struct mpi_library *library, bool has_world);
RARE void enter_any_collective(struct pending_call *pending, word handle, int root, int count, uint32_t datatype, uint32_t operator);
void note_made(const struct pending_call *call, word handle, int lineage, int colour);
void note_freed(word handle);
RARE void doubt_call(const struct pending_call *pending, bool is_collective);
void abandon_call(struct thread_slot *slot);
void doubt_communicator(word handle, bool is_collective);
static inline bool lock_tables(void) { return !unlikely(!tables_are_private) || take_lock(); }
static inline void unlock_tables(void) { if (unlikely(!tables_are_private)) release_lock(); }

static inline struct communicator *communicator_numbered(uint32_t serial) {
    struct communicator *entry = &tables->communicators[serial % MAX_COMMUNICATORS];
    return serial && entry->serial == serial ? entry : NULL;
}

/* requests.c */
RARE void count_any_blocking(const struct pending_call *call, bool sends);
RARE void post_any_message(word handle, uint64_t key, word on, int peer, int tag);
void post_collective(const struct pending_call *call, word handle, bool is_persistent);
void start_requests(word list, int count);
void mark_requests(struct thread_slot *slot, word list, int first, int count, uint8_t state);
void finish_requests(struct thread_slot *slot, const int *positions, int count, int listed);
void drop_request(word handle, bool is_freed);

/* messages.c */
extern struct hook *const freeing_hooks[];
void ask_only(const struct mpi_library *started, bool has_world);
void before_freeing(void);
int make_timed_call(struct thread_slot *slot, void *real, const word arguments[static MOST_ARGUMENTS]);

/* Extra arguments do no harm to a C function, so one call serves all. */
static inline int call_with(void *real, const word *a) {
    return ((int (*)(word, word, word, word, word, word, word, word, word, word, word, word, word))real)(
        a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12]);
}
int end_timed_call(struct thread_slot *slot, int error); /* returns the error */

/* guard.c */
extern bool guard_is_on;
void start_guard(void);
void guard_sees_object(const loaded_object *object);
void guard_sees_new_objects(void);
void guard_sees_start(const char *library_version, int yields);

/* threads.c */
extern struct hook *const thread_hooks[];

/* mpi.c */
extern struct hook *const jump_hooks[];
void register_mpi_library(const loaded_object *object);
void entering_init(const void *real_init);
void left_init(int error, bool has_world, const void *real_init);
void entering_finalize(uint64_t key);
void left_finalize(void);
int on_unwinding(int version, int actions);

/* calls.c */
int make_call(void *real, const word arguments[static MOST_ARGUMENTS], uint16_t call, uintptr_t caller, uintptr_t stack);

/* wrappers.c; generate.py writes it from wrappers.h */
extern struct hook *const mpi_hooks[], *const mpi_init_hooks[], *const fortran_hooks[];

/* loader.c; it places the hooks, and only the loader calls it */

#pragma GCC visibility pop

#endif
