/* Linked into the instrumented probe, whose earliest hook is renamed. Libraries call that hook before
   any constructor has set up AddressSanitizer's shadow memory. */
#undef __gmon_start__

void __asan_init(void), earliest_hook(void);

/* Optimised into a jump, so that the hook still sees its caller. */
__attribute__((visibility("default"), no_sanitize_address, optimize("O2"))) void __gmon_start__(void) {
    __asan_init();
    earliest_hook();
}
