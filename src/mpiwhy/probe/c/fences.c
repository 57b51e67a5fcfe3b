/* Fences of PMIx and barriers of PMI, from their call to their completion. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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
enum { PMIX_UNDEFINED = 0, PMIX_BOOL = 1, PMIX_ERROR = -1 };

typedef void completion(int status, void *data);
struct pending {
    completion *callback;
    void *data;
    struct wait *wait;
};

static bool pmix_is_hooked;

/* Open MPI 4 gives the key with no value for true; 5 also gives it set to false. */
static bool collects_data(const struct info *infos, size_t count) {
    for (size_t i = 0; infos && i < count; i++)
        if (!strcmp(infos[i].key, "pmix.collect"))
            return infos[i].value.type == PMIX_UNDEFINED || (infos[i].value.type == PMIX_BOOL && infos[i].value.flag);
    return false;
}

static struct wait *begin(enum wait_kind kind, bool collects, const void *caller) {
    KEEP_ERRNO;
    if (!owns_record()) return NULL;
    record->tally.sees_fences = 1;
    __atomic_add_fetch(&record->tally.fences[present_phase()], 1, __ATOMIC_RELAXED);
    struct wait *wait = open_wait(kind, caller);
    if (wait) wait->collects = collects;
    return wait;
}

static void complete(struct wait *wait) {
    if (wait) wait->total_ns = now_ns() - wait->began_ns + 1;
}

static void on_completion(int status, void *data) {
    struct pending pending = *(struct pending *)data;
    free(data);
    complete(pending.wait);
    pending.callback(status, pending.data);
}

static int hook_fence_nb(const void *procs, size_t size, const struct info *infos, size_t count, completion *callback, void *data) {
    __typeof__(hook_fence_nb) *real = find_real("PMIx_Fence_nb", CALLER, false);
    if (!real) return PMIX_ERROR;
    struct wait *wait = begin(FENCE, collects_data(infos, count), CALLER);
    struct pending *pending = wait && callback ? malloc(sizeof *pending) : NULL;
    if (!pending) return real(procs, size, infos, count, callback, data);
    *pending = (struct pending){callback, data, wait};
    int status = real(procs, size, infos, count, on_completion, pending);
    if (status) { /* it failed, or was done at once: no callback comes */
        free(pending);
        complete(wait);
    }
    return status;
}

static int hook_fence(const void *procs, size_t size, const struct info *infos, size_t count) {
    __typeof__(hook_fence) *real = find_real("PMIx_Fence", CALLER, false);
    if (!real) return PMIX_ERROR;
    struct wait *wait = begin(FENCE, collects_data(infos, count), CALLER);
    int status = real(procs, size, infos, count);
    complete(wait);
    return status;
}

/* MPICH exports no PMI function, so its barriers are read off the wire. */
static struct {
    int descriptor;
    bool has_put;
    struct wait *barrier;
} wire;

static bool says(const char *message, ssize_t size, const char *pmi1, const char *pmi2) {
    enum { PMI2_LENGTH_FIELD = 6 };
    return (size >= (ssize_t)strlen(pmi1) && !memcmp(message, pmi1, strlen(pmi1))) ||
           (size >= PMI2_LENGTH_FIELD + (ssize_t)strlen(pmi2) && !memcmp(message + PMI2_LENGTH_FIELD, pmi2, strlen(pmi2)));
}

static ssize_t hook_write(int descriptor, const void *message, size_t size) {
    ssize_t written = write(descriptor, message, size);
    if (!record || !says(message, written, "cmd=", "cmd=")) return written;
    record->tally.sees_fences = 1;
    wire.has_put |= says(message, written, "cmd=put", "cmd=kvs-put");
    if (says(message, written, "cmd=barrier_in", "cmd=kvs-fence")) {
        wire.descriptor = descriptor;
        wire.barrier = begin(BARRIER, wire.has_put, CALLER);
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
    return (strstr(name, "libmpi") || strstr(name, "libpmi")) && (getenv("PMI_FD") || getenv("PMI_PORT"));
}

void *fence_hook(const char *name, const char *object_path) {
    if (!strcmp(name, "PMIx_Fence_nb")) return pmix_is_hooked = true, hook_fence_nb;
    if (!strcmp(name, "PMIx_Fence")) return pmix_is_hooked = true, hook_fence;
    if (!strcmp(name, "write") && speaks_pmi(object_path)) return hook_write;
    return !strcmp(name, "read") && speaks_pmi(object_path) ? hook_read : NULL;
}

/* So that a start with no fence at all counts as 0, and one whose fences are hidden as unknown. */
void confirm_fences_are_seen(void) {
    if (pmix_is_hooked && getenv("PMIX_NAMESPACE")) record->tally.sees_fences = 1;
}
