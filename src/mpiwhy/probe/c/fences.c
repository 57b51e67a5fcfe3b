/* Fences of PMIx and barriers of PMI, from their call to their completion. */
#include <string.h>

#include "probe.h"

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
    record->tally.sees_fences = 1;
    __atomic_add_fetch(&record->tally.fences[present_phase()], 1, __ATOMIC_RELAXED);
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

static bool says(const char *message, ssize_t size, const char *pmi1, const char *pmi2) {
    enum { PMI2_LENGTH_FIELD = 6 };
    return (size >= (ssize_t)strlen(pmi1) && !memcmp(message, pmi1, strlen(pmi1))) ||
           (size >= PMI2_LENGTH_FIELD + (ssize_t)strlen(pmi2) && !memcmp(message + PMI2_LENGTH_FIELD, pmi2, strlen(pmi2)));
}

static ssize_t hook_write(int descriptor, const void *message, size_t size) {
    ssize_t written = write(descriptor, message, size);
    if (!says(message, written, "cmd=", "cmd=") || !owns_record()) return written;
    record->tally.sees_fences = 1;
    wire.has_put |= says(message, written, "cmd=put", "cmd=kvs-put");
    if (says(message, written, "cmd=barrier_in", "cmd=kvs-fence")) {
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
    return (strstr(name, "libmpi") || strstr(name, "libpmi")) && !strstr(name, "libmpiwhy") && (setting("PMI_FD") || setting("PMI_PORT"));
}

void watch_fences_of(const loaded_object *object) {
    if (symbol_in(object, "PMIx_Fence")) pmix_is_wrapped |= wrap(object, pmix_hooks);
    if (!speaks_pmi(object->dlpi_name)) return;
    redirect_import(object, "write", hook_write);
    redirect_import(object, "read", hook_read);
}

/* So that a start with no fence at all counts as 0, and one whose fences are hidden as unknown. */
void confirm_fences_are_seen(void) {
    if (pmix_is_wrapped && setting("PMIX_NAMESPACE")) record->tally.sees_fences = 1;
}
