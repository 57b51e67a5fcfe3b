/* Where a rank was when it gave up or crashed. The probe installs no signal handler and changes
   none. A handler of the library or the program ends in one of the calls below, and the kernel has
   then left the registers of the fault further up the same stack. */
#include <signal.h>
#include <ucontext.h>

#include "probe.h"

#define BIT(number) (1ull << ((number) - 1))
#define CRASHES (BIT(SIGSEGV) | BIT(SIGBUS) | BIT(SIGFPE) | BIT(SIGILL) | BIT(SIGABRT))
#define SAME_DEATH_NS 10000000000ull /* one such call leads to the next, and the first tells most */

/* Whether these bytes, copied from `address`, are what the kernel saves before it calls a handler. */
static bool is_interruption(const ucontext_t *saved, uintptr_t address, struct call_site *site) {
    const mcontext_t *machine = &saved->uc_mcontext;
#if defined __x86_64__
    enum { USER_CODE_SEGMENT = 0x33, NEARBY = 1024 };
    *site = (struct call_site){(uint64_t)machine->gregs[REG_RIP] + 1, (uint64_t)machine->gregs[REG_RSP], (uint64_t)machine->gregs[REG_RBP]};
    return !saved->uc_link && (uint16_t)machine->gregs[REG_CSGSFS] == USER_CODE_SEGMENT && (uintptr_t)machine->fpregs - address < NEARBY;
#else
    static const uint32_t vector_registers[] = {0x46508001, 528}; /* FPSIMD_MAGIC, and their size */
    (void)address;
    *site = (struct call_site){machine->pc + 1, machine->sp, machine->regs[29]};
    return !saved->uc_link && !memcmp(machine->__reserved, vector_registers, sizeof vector_registers);
#endif
}

static void copy_stack_from(struct ending *ending, struct call_site site) {
    ending->site = site;
    ending->stack_bytes = (uint32_t)read_own_memory(ending->stack, site.stack, sizeof ending->stack);
}

/* A signal is blocked while its handler runs, which tells a live frame from the remains of an old one. */
static void look_for_fault(struct ending *ending) {
    uint64_t blocked = 0, before;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &blocked, sizeof blocked);
    for (size_t at = 0; blocked & CRASHES && at + sizeof(ucontext_t) <= ending->stack_bytes; at += 16) {
        const ucontext_t *saved = (const void *)(ending->stack + at);
        struct call_site site;
        if (!is_interruption(saved, ending->site.stack + at, &site)) continue;
        memcpy(&before, &saved->uc_sigmask, sizeof before);
        uint64_t handled = blocked & ~before & CRASHES;
        if (!handled) continue;
        ending->is_in_handler = 1;
#if defined __aarch64__
        ending->link = saved->uc_mcontext.regs[30];
#endif
        if (!(handled & (handled - 1))) ending->signal = (uint32_t)__builtin_ffsll((long long)handled); /* it may block others too */
        return copy_stack_from(ending, site);
    }
}

static __attribute__((noinline)) void note_ending(int number, uintptr_t code, uintptr_t stack, uintptr_t frame) {
    static bool is_locked;
    KEEP_ERRNO;
    if (!owns_record() || __atomic_exchange_n(&is_locked, true, __ATOMIC_ACQUIRE)) return;
    struct ending *ending = &record->ending;
    if (!ending->at_ns || now_ns() - ending->at_ns > SAME_DEATH_NS) {
        ending->is_in_handler = 0, ending->link = 0, ending->signal = (uint32_t)number;
        copy_stack_from(ending, (struct call_site){code, stack, frame});
        look_for_fault(ending);
        copy_objects_to_record();
        ending->at_ns = now_ns();
    }
    __atomic_store_n(&is_locked, false, __ATOMIC_RELEASE);
}

#define NOTE_ENDING(signal) note_ending(signal, CALLER, CALLERS_STACK, *(uintptr_t *)__builtin_frame_address(0))

static bool is_untimely(int status) { return record && (status || (present_phase() != LAUNCH && present_phase() != EXIT)); }

HOOK(void, exit, (int status), if (is_untimely(status)) NOTE_ENDING(0); real(status))

static bool has_exit_handler, has_status, is_unloaded;

/* Either of these two can come last. The agent may leave during the wait, so both precede it. */
void at_unload(void) {
    take_timestamp(EXITED);
    is_unloaded = true;
    if (has_status || !has_exit_handler) await_agent_exit();
}

/* If Open MPI 5's launcher reaps a failed rank along with an earlier one, it ends the job without
   reading that rank's last output. On a busy node, being watched makes that likelier. The state in
   /proc would not do as the sign that it is idle, since a process shows as asleep while it reaps. */
static void await_idle_launcher(void) {
    enum { MOST_WAIT_NS = 500000000 };
    if (!owns_record() || present_phase() != EXIT) return;
    pid_t parent = (pid_t)syscall(SYS_getppid);
    char text[128];
    if (read_proc(parent, "comm", text, sizeof text) <= 0 || strncmp(text, "prte", 4)) return;
    for (uint64_t began = now_ns(); now_ns() - began < MOST_WAIT_NS; pause_briefly())
        if (read_proc(parent, "wchan", text, sizeof text) <= 0 || strstr(text, "poll")) return;
}

static void at_exit(int status, void *unused) {
    (void)unused;
    KEEP_ERRNO;
    note_exit(status);
    if (status) await_idle_launcher();
    has_status = true;
    if (is_unloaded) await_agent_exit();
    report_end(status);
}

/* It runs no exit handler, and without a status it would look like a crash. */
HOOK(void, _exit, (int status), if (is_untimely(status)) NOTE_ENDING(0); note_exit(status); report_end(status); real(status))
HOOK(void, abort, (void), NOTE_ENDING(SIGABRT); real())
HOOK(void, __assert_fail, (word a, word b, word c, word d), NOTE_ENDING(SIGABRT); real(a, b, c, d))
HOOK(int, raise, (int number), if (number > 0 && number < 32 && BIT(number) & (CRASHES | BIT(SIGKILL))) NOTE_ENDING(number); return real(number))

struct hook *const ending_hooks[] = {&exit_hook, &abort_hook, &__assert_fail_hook, &raise_hook, NULL};

void watch_exit(const loaded_object *libc) {
    int (*on_exit)(void (*)(int, void *), void *) = symbol_in(libc, "on_exit");
    if (on_exit && !has_exit_handler) has_exit_handler = on_exit(at_exit, NULL) == 0;
    if (!is_wrapped(libc, "_exit")) wrap(libc, (struct hook *const[]){&_exit_hook, NULL});
}
