/* Starts the node's agent, detached from the rank: none of its descriptors, preload or binding.
   The rank waits for one fork and never for a file. agent/remote.py is the other side. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "probe.h"

enum { LISTENER = 3, STEP_LOCK, HANDED_OVER, FIRST_UNUSED, MOST_DESCRIPTORS = 65536, TAKEOVER_TRIES = 1000, PATIENCE_S = 60 };

/* Not fork(), which would run the program's fork handlers and send it SIGCHLD. */
static long fork_quietly(int signal_at_exit) { return syscall(SYS_clone, (long)signal_at_exit, 0L, 0L, 0L, 0L); }

static void place(int descriptor, int number) {
    if (descriptor < 0) close_raw(number);
    else if (descriptor != number) syscall(SYS_dup3, descriptor, number, 0);
    else syscall(SYS_fcntl, number, F_SETFD, 0);
}

static int lifted(int descriptor) { return (int)syscall(SYS_fcntl, descriptor, F_DUPFD_CLOEXEC, FIRST_UNUSED); }

static void leave_the_rank(int listener, int step_lock) {
    listener = lifted(listener);
    step_lock = lifted(step_lock);
    int null = (int)syscall(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR);
    for (int stream = 0; stream < LISTENER; stream++) place(null, stream);
    place(listener, LISTENER);
    place(step_lock, STEP_LOCK);
    if (syscall(436 /* close_range, from Linux 5.9 */, HANDED_OVER, ~0U, 0) != 0)
        for (int descriptor = HANDED_OVER; descriptor < MOST_DESCRIPTORS; descriptor++) close_raw(descriptor);
    syscall(SYS_chdir, "/");

    const uint64_t default_action[4] = {0};
    for (int number = 1; number < NSIG; number++) syscall(SYS_rt_sigaction, number, default_action, NULL, sizeof(uint64_t));
    set_signal_mask(0);
    uint64_t everywhere[MASK_WORDS];
    memset(everywhere, 0xff, sizeof everywhere);
    syscall(SYS_sched_setaffinity, 0, sizeof everywhere, everywhere);
}

/* Slurm kills the agent with the step that started it. So every other step keeps one sleeping
   process, on whose connection the agent leaves each record, and which takes over. */
static bool stand_by(void) {
    syscall(SYS_prctl, PR_SET_NAME, "mpiwhy-standby");
    for (int try = 0; try < TAKEOVER_TRIES; try++) {
        int claimed = claim_node(), handed_over = syscall(SYS_fcntl, HANDED_OVER, F_GETFD) < 0 ? -1 : HANDED_OVER;
        if (claimed >= 0) return place(claimed, LISTENER), true;
        int connection = tell_agent(MESSAGE_STANDBY, handed_over, 0);
        if (connection >= 0) {
            int left_bytes = 0;
            await_hang_up(connection, -1);
            /* The listener of a dying agent still takes connections, and leaves nothing on them. */
            syscall(SYS_ioctl, connection, FIONREAD, &left_bytes);
            if (left_bytes) place(connection, HANDED_OVER);
            close_raw(connection);
        }
        pause_briefly();
    }
    return false;
}

static void become_agent(void) {
    char python[4096], *run = (char *)setting(RUN_VARIABLE), *env[] = {interpreter_setting(), NULL};
    read_ticket(RUN_VARIABLE, INTERPRETER, python, sizeof python);
    syscall(SYS_execve, python, (char *[]){python, "-ISB", "-c", AGENT_BOOTSTRAP, "mpiwhy-agent", run, NULL}, env);
}

static void stand_by_and_become_agent(void) {
    if (stand_by()) become_agent();
}

static void run_detached(void (*task)(void), int as_listener, int as_step_lock) {
    uint64_t before = set_signal_mask(~0ULL); /* none of the program's handlers may run in the child */
    long child = fork_quietly(0);
    if (child == 0) {
        syscall(SYS_setsid);
        if (fork_quietly(SIGCHLD) == 0) {
            leave_the_rank(as_listener, as_step_lock);
            task();
        }
        syscall(SYS_exit_group, 0);
    }
    if (child > 0) syscall(SYS_wait4, child, NULL, __WCLONE, NULL);
    set_signal_mask(before);
}

void start_agent(int listener, int step_lock) { run_detached(listener >= 0 ? become_agent : stand_by_and_become_agent, listener, step_lock); }

static void wait_in_line(void) {
    syscall(SYS_prctl, PR_SET_NAME, "mpiwhy-caller");
    record->header.sender = own_pid();
    tell_agent(MESSAGE_RECORD, LISTENER, PATIENCE_S);
}

/* Before Linux 5.4 only 128 callers can wait for an agent that is still starting. The rank must not
   wait for room, so another process does. */
void announce_later(int record_descriptor) { run_detached(wait_in_line, record_descriptor, -1); }
