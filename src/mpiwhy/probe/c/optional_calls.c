/* Hooks the calls that only some MPIs have (large counts, Sessions, fences) by rewriting the callers'
   GOT slots. Exporting them would make programs that test for them, such as mpi4py, call a function
   that does not exist. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "probe.h"

#if defined __x86_64__
enum { JUMP_SLOT = R_X86_64_JUMP_SLOT, GLOB_DAT = R_X86_64_GLOB_DAT };
#elif defined __aarch64__
enum { JUMP_SLOT = R_AARCH64_JUMP_SLOT, GLOB_DAT = R_AARCH64_GLOB_DAT };
#else
#error "The probe supports x86-64 and AArch64."
#endif

static int by_name(const void *name, const void *call) {
    return strcmp(name, ((const struct optional_call *)call)->name);
}

static void *hook_for(const char *name, const struct object *object) {
    if (strncmp(name + (*name == 'P'), "MPI_", 4)) return fence_hook(name, object->path) ?: idle_hook(name, object->path);
    const struct optional_call *call = bsearch(name, optional_calls, OPTIONAL_CALL_COUNT, sizeof *call, by_name);
    return call ? call->wrapper : NULL;
}

static void write_slot(const struct object *object, void **slot, void *value) {
    uintptr_t page_size = (uintptr_t)getpagesize(), page = (uintptr_t)slot & -page_size;
    bool protected = false;
    for (int i = 0; i < object->segment_count; i++) {
        const ElfW(Phdr) *segment = &object->segments[i];
        uintptr_t start = object->base + segment->p_vaddr;
        /* The loader rounds both ends down. */
        if (segment->p_type == PT_GNU_RELRO)
            protected = page >= (start & -page_size) && page < ((start + segment->p_memsz) & -page_size);
    }
    if (protected && mprotect((void *)page, page_size, PROT_READ | PROT_WRITE) != 0) return;
    *slot = value;
    if (protected) mprotect((void *)page, page_size, PROT_READ);
}

static void hook_relocations(const struct object *object, ElfW(Sxword) table_tag, ElfW(Sxword) size_tag, size_t skip) {
    const ElfW(Rela) *table = dynamic_table(object, table_tag);
    const ElfW(Sym) *symbols = dynamic_table(object, DT_SYMTAB);
    const char *names = dynamic_table(object, DT_STRTAB);
    if (!table || !symbols || !names) return;
    for (size_t i = skip, count = dynamic_value(object, size_tag) / sizeof *table; i < count; i++) {
        if (ELF64_R_TYPE(table[i].r_info) != JUMP_SLOT && ELF64_R_TYPE(table[i].r_info) != GLOB_DAT) continue;
        const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(table[i].r_info)];
        /* With a value, the object defines the name, or its PLT entry stands for the function. */
        if (symbol->st_value) continue;
        void *hook = hook_for(names + symbol->st_name, object), **slot = (void **)(object->base + table[i].r_offset);
        if (hook && *slot) write_slot(object, slot, hook); /* null: weak, and missing */
    }
}

static void hook_object(const struct object *object) {
    if (is_ours(object->segments)) return;
    hook_relocations(object, DT_JMPREL, DT_PLTRELSZ, 0);
    hook_relocations(object, DT_RELA, DT_RELASZ, dynamic_value(object, DT_RELACOUNT));
}

static bool hooking;

/* The start-up code of every object calls this profiling hook if anything defines it: after the
   object is relocated and before it runs. Wrapping dlopen instead would change which RUNPATH the
   loader searches. A program built with -pg has its own definition, which wins. */
EXPORT void __gmon_start__(void) {
    KEEP_ERRNO;
    struct object object;
    size_pools();
    if (!(hooking || guard_is_on()) || !find_object(CALLER, &object)) return;
    if (hooking) hook_object(&object);
    guard_sees_object(object.path);
}

static int hook_listed(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)size, (void)unused;
    hook_object(&(struct object){info->dlpi_addr, info->dlpi_name, info->dlpi_phdr, info->dlpi_phnum});
    return 0;
}

void hook_loaded_objects(void) {
    dl_iterate_phdr(hook_listed, NULL);
    hooking = true;
}
