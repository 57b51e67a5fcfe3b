/* How long a rank spends in OpenMP's parallel regions. A pool that has sized itself to one thread
   starts none, so nothing else shows that it is in use. */
#include "probe.h"

enum { SHORT_NS = 10000, ONE_IN = 31 }; /* of short regions, so many are timed */

static THREAD_LOCAL struct {
    unsigned untimed_left, skipped;
    bool is_inside;
} regions;

static bool is_due(unsigned threads_asked) {
    if (threads_asked || regions.is_inside || !my_slot || !my_slot->timer || !is_timing_here()) return false;
    if (!regions.untimed_left) return true;
    regions.untimed_left--, regions.skipped++;
    return false;
}

static void add_region(uint64_t ns) {
    if (is_timing_here()) my_slot->timer->parallel_ns += ns + regions.skipped * (ns < SHORT_NS ? ns : SHORT_NS);
    regions.skipped = 0, regions.untimed_left = ns < SHORT_NS ? ONE_IN : 0;
}

#define REGION(name)                                                                                     \
    HOOK(void, name, (word a, word b, unsigned threads_asked, word d, word e, word f, word g, word h),   \
         if (!is_due(threads_asked)) return real(a, b, threads_asked, d, e, f, g, h);                    \
         uint64_t began = now_ns();                                                                      \
         regions.is_inside = true;                                                                       \
         real(a, b, threads_asked, d, e, f, g, h);                                                       \
         regions.is_inside = false;                                                                      \
         add_region(now_ns() - began))
REGION(GOMP_parallel)
REGION(GOMP_parallel_sections)
REGION(GOMP_parallel_loop_dynamic)
REGION(GOMP_parallel_loop_guided)
REGION(GOMP_parallel_loop_nonmonotonic_dynamic)
REGION(GOMP_parallel_loop_nonmonotonic_guided)
REGION(GOMP_parallel_loop_maybe_nonmonotonic_runtime)

/* The program then chooses the size itself. */
#define RESIZE(name) HOOK(void, name, (word size), if (owns_record()) record->timing.sizes_its_pool = 1; real(size))
RESIZE(omp_set_num_threads)
RESIZE(omp_set_num_threads_)

struct hook *const openmp_hooks[] = {
    &GOMP_parallel_hook, &GOMP_parallel_sections_hook, &GOMP_parallel_loop_dynamic_hook, &GOMP_parallel_loop_guided_hook,
    &GOMP_parallel_loop_nonmonotonic_dynamic_hook, &GOMP_parallel_loop_nonmonotonic_guided_hook,
    &GOMP_parallel_loop_maybe_nonmonotonic_runtime_hook, &omp_set_num_threads_hook, &omp_set_num_threads__hook, NULL};
