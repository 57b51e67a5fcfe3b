/* What a rank waits for while it starts or ends: fences of PMIx, barriers of PMI, long sleeps and
   name lookups. Each keeps a copy of the stack that led there, which the agent unwinds: libc's
   backtrace would load a library into the rank. */
#include "probe.h"

enum { SHORTEST_NS = 1000000, LONGEST_COPY = 32768, PROGRAMS_PART = 2048 };

/* No phase may use up the room of those after it. */
static const uint32_t room_until[PHASES] = {MAX_WAITS / 8, MAX_WAITS / 2, MAX_WAITS * 3 / 4, MAX_WAITS, MAX_WAITS};

/* Whether this thread is the one that the rank's start or end waits for. */
bool is_starting_or_ending(void) {
    if (!record || !my_slot) return false;
    enum phase phase = present_phase();
    return phase == LAUNCH ? my_slot == &record->slots[0] : (phase == INIT || phase == FINALIZE) && my_slot->call;
}

/* Whoever finds it taken does without, as a sleep can come from a signal handler. */
static bool lock_waits(void) { return !__atomic_exchange_n(&record->waits_are_locked, 1, __ATOMIC_ACQUIRE); }
static void unlock_waits(void) { __atomic_store_n(&record->waits_are_locked, 0, __ATOMIC_RELEASE); }

/* Inside an MPI call only: as far as that call, and a little of the program's code above it. */
static void copy_stack(struct wait_entry *wait) {
    if (!my_slot || !my_slot->call) return;
    size_t wanted = my_slot->call_stack + PROGRAMS_PART - wait->site.stack;
    size_t room = STACK_BYTES / MAX_WAITS * room_until[wait->phase] - record->totals.stack_bytes_used;
    if (wanted > LONGEST_COPY) wanted = LONGEST_COPY;
    wait->stack_at = record->totals.stack_bytes_used;
    wait->stack_bytes = (uint32_t)read_own_memory(record->stacks + wait->stack_at, wait->site.stack, wanted < room ? wanted : room);
    record->totals.stack_bytes_used += wait->stack_bytes;
}

static struct wait_entry *new_wait(enum wait_kind kind, struct call_site site) {
    enum phase phase = present_phase();
    uint32_t used = record->totals.waits_used;
    if (used >= room_until[phase]) return NULL;
    struct wait_entry *wait = &record->waits[used];
    *wait = (struct wait_entry){.kind = kind, .phase = phase, .count = 1, .began_ns = now_ns(), .site = site, .objects = copy_objects_to_record()};
    copy_stack(wait);
    __atomic_store_n(&record->totals.waits_used, used + 1, __ATOMIC_RELEASE);
    return wait;
}

/* Null if there is no room. */
static struct wait_entry *open_wait(enum wait_kind kind, struct call_site site) {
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
    for (uint32_t i = 0; i < record->totals.waits_used && !wait; i++)
        if (record->waits[i].site.code == site.code && record->waits[i].phase == present_phase()) wait = &record->waits[i];
    if (wait) wait->count++;
    else if ((wait = new_wait(kind, site))) {
        wait->began_ns = began_ns;
        snprintf(wait->detail, DETAIL_BYTES, "%s", detail ?: "");
    }
    if (wait) wait->total_ns += took_ns;
    unlock_waits();
}

#define LOOK_UP(wanted, ...)                                       \
    uint64_t began = is_starting_or_ending() ? now_ns() : 0;       \
    word result = real(__VA_ARGS__);                               \
    if (began) add_wait(LOOKUP, began, CALL_SITE, wanted);         \
    return result

HOOK(word, getaddrinfo, (const char *name, word b, word c, word d), LOOK_UP(name, name, b, c, d))
HOOK(word, gethostbyname, (const char *name), LOOK_UP(name, name))
HOOK(word, getnameinfo, (word a, word b, word c, word d, word e, word f, word g), LOOK_UP("", a, b, c, d, e, f, g))
HOOK(word, gethostbyaddr_r, (word a, word b, word c, word d, word e, word f, word g, word h), LOOK_UP("", a, b, c, d, e, f, g, h))

struct hook *const lookup_hooks[] = {&getaddrinfo_hook, &gethostbyname_hook, &getnameinfo_hook, &gethostbyaddr_r_hook, NULL};

/* pmix_info_t, which has not changed since PMIx 3. */
struct info {
    char key[512];
    uint32_t flags;
    struct {
        uint16_t type;
        union {
            bool flag;
            void *widest[3];
        };
    } value;
};
enum { PMIX_UNDEFINED = 0, PMIX_BOOL = 1 };

typedef void completion(int status, void *data);
struct pending {
    completion *callback;
    void *data;
    struct wait_entry *wait;
};

static struct pending pendings[MAX_WAITS];
static bool pmix_is_wrapped;

/* Open MPI 4 gives the key with no value for true; 5 also gives it set to false. */
static bool collects_data(const struct info *infos, size_t count) {
    for (size_t i = 0; infos && i < count; i++)
        if (!strcmp(infos[i].key, "pmix.collect"))
            return infos[i].value.type == PMIX_UNDEFINED || (infos[i].value.type == PMIX_BOOL && infos[i].value.flag);
    return false;
}

static struct wait_entry *begin(enum wait_kind kind, bool collects, struct call_site site) {
    KEEP_ERRNO;
    if (!owns_record()) return NULL;
    record->totals.sees_fences = 1;
    __atomic_add_fetch(&record->totals.fences[present_phase()], 1, __ATOMIC_RELAXED);
    struct wait_entry *wait = open_wait(kind, site);
    if (wait) wait->collects = collects;
    return wait;
}

static void complete(struct wait_entry *wait) {
    if (wait) wait->total_ns = now_ns() - wait->began_ns + 1;
}

static void on_completion(int status, void *data) {
    const struct pending *pending = data;
    complete(pending->wait);
    pending->callback(status, pending->data);
}

/* PMIx_Fence calls PMIx_Fence_nb, and is one fence. */
static struct wait_entry *begin_fence(const void *real, const struct info *infos, size_t count, struct call_site site) {
    return object_at(site.code) == object_at((uintptr_t)real) ? NULL : begin(FENCE, collects_data(infos, count), site);
}

HOOK(int, PMIx_Fence_nb, (const void *procs, size_t size, const struct info *infos, size_t count, completion *callback, void *data),
     struct wait_entry *wait = begin_fence(real, infos, count, CALL_SITE);
     if (!wait || !callback) return real(procs, size, infos, count, callback, data);
     struct pending *pending = &pendings[wait - record->waits];
     *pending = (struct pending){callback, data, wait};
     int status = real(procs, size, infos, count, on_completion, pending);
     if (status) complete(wait); /* it failed, or was done at once: no callback comes */
     return status)

HOOK(int, PMIx_Fence, (const void *procs, size_t size, const struct info *infos, size_t count),
     struct wait_entry *wait = begin_fence(real, infos, count, CALL_SITE);
     int status = real(procs, size, infos, count);
     complete(wait);
     return status)

static struct hook *const pmix_hooks[] = {&PMIx_Fence_nb_hook, &PMIx_Fence_hook, NULL};

/* MPICH exports no PMI function, so its barriers are read off the wire. */
static struct {
    int descriptor;
    bool has_put;
    struct wait_entry *barrier;
} wire;

static bool begins_with(const char *message, ssize_t size, const char *pmi1, const char *pmi2) {
    enum { PMI2_LENGTH_FIELD = 6 };
    return (size >= (ssize_t)strlen(pmi1) && !memcmp(message, pmi1, strlen(pmi1))) ||
           (size >= PMI2_LENGTH_FIELD + (ssize_t)strlen(pmi2) && !memcmp(message + PMI2_LENGTH_FIELD, pmi2, strlen(pmi2)));
}

static ssize_t hook_write(int descriptor, const void *message, size_t size) {
    ssize_t written = write(descriptor, message, size);
    if (!begins_with(message, written, "cmd=", "cmd=") || !owns_record()) return written;
    record->totals.sees_fences = 1;
    wire.has_put |= begins_with(message, written, "cmd=put", "cmd=kvs-put");
    if (begins_with(message, written, "cmd=barrier_in", "cmd=kvs-fence")) {
        wire.descriptor = descriptor;
        wire.barrier = begin(BARRIER, wire.has_put, CALL_SITE);
        wire.has_put = false;
    }
    return written;
}

static ssize_t hook_read(int descriptor, void *buffer, size_t size) {
    ssize_t got = read(descriptor, buffer, size);
    if (got > 0 && wire.barrier && descriptor == wire.descriptor) {
        complete(wire.barrier);
        wire.barrier = NULL;
    }
    return got;
}

static bool speaks_pmi(const char *path) {
    const char *name = strrchr(path, '/') ?: path;
    return (strstr(name, "libmpi") || strstr(name, "libpmi")) && !strstr(name, "libmpiwhy") && (initial_value("PMI_FD") || initial_value("PMI_PORT"));
}

void watch_fences_of(const loaded_object *object) {
    if (symbol_in(object, "PMIx_Fence")) pmix_is_wrapped |= wrap(object, pmix_hooks);
    if (!speaks_pmi(object->dlpi_name)) return;
    redirect_import(object, "write", hook_write);
    redirect_import(object, "read", hook_read);
}

/* So that a start with no fence at all counts as 0, and one whose fences are hidden as unknown. */
void confirm_fences_are_seen(void) {
    if (pmix_is_wrapped && initial_value("PMIX_NAMESPACE")) record->totals.sees_fences = 1;
}
