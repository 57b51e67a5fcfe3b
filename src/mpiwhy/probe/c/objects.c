/* The loaded ELF objects, and the real function behind a wrapper. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "probe.h"

struct search {
    uintptr_t address;
    struct object *found;
};

static int holds_address(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    struct search *search = data;
    for (int i = 0; i < info->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && search->address - info->dlpi_addr - segment->p_vaddr < segment->p_memsz) {
            *search->found = (struct object){info->dlpi_addr, info->dlpi_name, info->dlpi_phdr, info->dlpi_phnum};
            return 1;
        }
    }
    return 0;
}

/* Unlike dladdr, this does not wait for another thread's dlopen to finish. */
bool find_object(const void *address, struct object *found) {
    return dl_iterate_phdr(holds_address, &(struct search){(uintptr_t)address, found});
}

/* For the record. The end of a long path names the library. */
const char *path_that_fits(const char *path) {
    size_t length = strlen(path);
    return path + (length < PATH_BYTES ? 0 : length - PATH_BYTES + 1);
}

uintptr_t dynamic_value(const struct object *object, ElfW(Sxword) tag) {
    for (int i = 0; i < object->segment_count; i++) {
        if (object->segments[i].p_type != PT_DYNAMIC) continue;
        for (const ElfW(Dyn) *entry = (void *)(object->base + object->segments[i].p_vaddr); entry->d_tag; entry++)
            if (entry->d_tag == tag) return entry->d_un.d_val;
    }
    return 0;
}

const void *dynamic_table(const struct object *object, ElfW(Sxword) tag) {
    uintptr_t value = dynamic_value(object, tag);
    /* The loader relocates these entries, except where the section is read-only. */
    return (const void *)(value && value < object->base ? value + object->base : value);
}

bool is_ours(const void *address) {
    struct object own, other;
    return find_object((void *)is_ours, &own) && find_object(address, &other) && own.segments == other.segments;
}

/* Looks in an object that is already loaded, and in its dependencies. */
void *symbol_in(const char *path, const char *name) {
    void *handle = *path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *symbol = handle ? dlsym(handle, name) : NULL;
    if (symbol && !is_ours(symbol)) return symbol; /* the open handle keeps it loaded */
    if (handle) dlclose(handle);
    dlerror();
    return NULL;
}

struct nth_path {
    int skip;
    char path[PATH_MAX];
};

static int copy_nth_path(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    struct nth_path *wanted = data;
    if (wanted->skip--) return 0;
    snprintf(wanted->path, sizeof wanted->path, "%s", info->dlpi_name);
    return 1;
}

static void *symbol_anywhere(const char *name) {
    struct nth_path wanted;
    void *symbol = NULL;
    /* dlopen may not be called from inside dl_iterate_phdr. */
    for (int n = 0; !symbol && (wanted.skip = n, dl_iterate_phdr(copy_nth_path, &wanted)); n++)
        symbol = symbol_in(wanted.path, name);
    return symbol;
}

/* Python loads its extensions with local scope, where RTLD_NEXT does not look. Returns null only
   if no loaded object defines the name. */
void *find_real(const char *name, const void *caller, bool exported) {
    KEEP_ERRNO;
    struct object object;
    void *real = dlsym(exported ? RTLD_NEXT : RTLD_DEFAULT, name);
    if (!real) dlerror();
    if (!real && find_object(caller, &object)) real = symbol_in(object.path, name);
    return real ? real : symbol_anywhere(name);
}
