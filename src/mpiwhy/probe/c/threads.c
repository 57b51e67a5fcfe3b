/* Gives each new thread a slot that names the code which started it. */
#include <pthread.h>

#include "probe.h"

static void *run_thread(void *taken) {
    struct thread_slot *slot = taken;
    occupy_slot(slot);
    leave_pinned_mask();
    return slot->start(slot->argument);
}

/* Every std::thread starts in one function of libstdc++. Its argument is an object that begins
   with the owner's virtual table (two destructors, then the run method) and holds the callable. */
static uintptr_t owning_function(uintptr_t start, void *argument) {
    const struct object *object = object_at(start);
    uintptr_t state[2], run;
    if (!object || !strstr(path_of(object), "libstdc++.so")) return start;
    if (read_own_memory(state, (uintptr_t)argument, sizeof state) < sizeof state) return start;
    if ((object = object_at(state[1])) && object->code_start <= state[1] && state[1] < object->code_end) return state[1];
    return read_own_memory(&run, state[0] + 2 * sizeof run, sizeof run) == sizeof run ? run : start;
}

static struct thread_slot *slot_for(void *(*start)(void *), void *argument) {
    KEEP_ERRNO;
    if (!owns_record() && !(launched_rank() >= 0 && open_record())) return NULL;
    struct thread_slot *slot = take_slot(owning_function((uintptr_t)start, argument));
    if (slot) slot->start = start, slot->argument = argument;
    return slot;
}

HOOK(int, pthread_create, (pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument),
     struct thread_slot *slot = slot_for(start, argument);
     if (!slot) return real(thread, attributes, start, argument);
     int error = real(thread, attributes, run_thread, slot);
     if (error) __atomic_store_n(&slot->taken, 0, __ATOMIC_RELEASE);
     return error)

struct hook *const thread_hooks[] = {&pthread_create_hook, NULL};
