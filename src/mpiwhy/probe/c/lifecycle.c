/* The start and end of MPI, and what the library says about itself. No message is sent. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "probe.h"

enum { MPICH_COMM_WORLD = 0x44000000, STANDARD_ABI_COMM_WORLD = 0x101, LONGEST_VERSION = 8192 };

static int instances; /* the world model and each session */

/* The program's own copy of a variable, if the linker made one, is the one in use. */
static void *variable(const struct object *library, const char *name) {
    if (!symbol_in(library->path, name)) return NULL;
    void *global = dlsym(RTLD_DEFAULT, name);
    if (!global) dlerror();
    return global ? global : symbol_in(library->path, name);
}

/* 0 for an ABI that is not known: a wrong handle would end the job. */
static uintptr_t comm_world(const struct object *library) {
    const char *soname = (const char *)dynamic_table(library, DT_STRTAB) + dynamic_value(library, DT_SONAME);
    if (!strncmp(soname, "libmpi_abi.so", 13)) return STANDARD_ABI_COMM_WORLD;
    if (!strncmp(soname, "libmpi", 6) && strstr(soname, ".so.12") && !variable(library, "ompi_mpi_comm_world"))
        return MPICH_COMM_WORLD;
    return (uintptr_t)variable(library, "ompi_mpi_comm_world");
}

static void describe_world(const struct object *library) {
    int (*comm_rank)(uintptr_t, int *) = symbol_in(library->path, "PMPI_Comm_rank");
    int (*comm_size)(uintptr_t, int *) = symbol_in(library->path, "PMPI_Comm_size");
    uintptr_t world = comm_world(library);
    if (!world || !comm_rank || !comm_size) return;
    comm_rank(world, &record->header.world_rank);
    comm_size(world, &record->header.world_size);
}

/* The first loaded object that holds a function which no profiler wraps. */
static bool find_library(const void *real_init, struct object *library) {
    if (!find_object(real_init, library)) return false;
    void *unwrapped = symbol_in(library->path, "PMPI_Type_get_envelope");
    if (!unwrapped && !(unwrapped = dlsym(RTLD_DEFAULT, "PMPI_Type_get_envelope"))) dlerror();
    return unwrapped && find_object(unwrapped, library);
}

void read_library_facts(const void *real_init, struct library_facts *facts) {
    struct object library;
    if (!find_library(real_init, &library)) return;
    int (*get_version)(char *, int *) = symbol_in(library.path, "PMPI_Get_library_version"), length;
    char *version = calloc(1, LONGEST_VERSION + 1);
    if (version && get_version && get_version(version, &length) == 0)
        snprintf(facts->version, VERSION_BYTES, "%.*s", VERSION_BYTES - 1, version);
    free(version);
    const bool *yields = variable(&library, "ompi_mpi_yield_when_idle");
    if (yields) facts->yields = *yields;
}

void entering_init(const void *real_init) {
    KEEP_ERRNO;
    struct object library;
    if (!open_record() || record->header.at_ns[INIT_ENTERED]) return;
    if (find_library(real_init, &library)) snprintf(record->header.library_path, PATH_BYTES, "%s", library.path);
    mark(INIT_ENTERED);
}

void left_init(int error, bool has_world, const void *real_init) {
    KEEP_ERRNO;
    struct object library;
    struct library_facts facts = {.yields = -1};
    if (!error) guard_sees_start(real_init);
    if (!record || error) return;
    bool is_first = __atomic_add_fetch(&instances, 1, __ATOMIC_RELAXED) == 1;
    record->header.at_ns[FINALIZE_ENTERED] = record->header.at_ns[FINALIZE_LEFT] = 0; /* a later session */
    if (find_library(real_init, &library)) {
        read_library_facts(real_init, &facts);
        memcpy(record->header.library_version, facts.version, VERSION_BYTES);
        record->header.yields_when_idle = facts.yields;
        if (has_world) describe_world(&library);
        if (is_first) prepare_to_idle(library.path);
    }
    confirm_fences_are_seen();
    if (!record->header.at_ns[INIT_LEFT]) mark(INIT_LEFT);
}

void entering_finalize(void) {
    KEEP_ERRNO;
    if (__atomic_sub_fetch(&instances, 1, __ATOMIC_RELAXED) == 0) mark(FINALIZE_ENTERED);
}

void left_finalize(void) {
    KEEP_ERRNO;
    if (__atomic_load_n(&instances, __ATOMIC_RELAXED) == 0) mark(FINALIZE_LEFT);
}
