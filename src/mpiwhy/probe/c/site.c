/* A run that a site asked for, with no mpiwhy above the job. A batch script, or else the outermost
   launcher, stands for the command. live/site/ is the other side. */
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <time.h>

#include "probe.h"

enum { AGENT_START_MS = 2000, LINKS_WITH_ONE_THREAD = 3 };

bool has_opted_out(void) {
    const char *value = initial_value(OFF_VARIABLE) ?: "";
    return *value && strcmp(value, "0");
}

/* For live/site/task_prolog.sh. Only Slurm's own variables get past `srun --export=NONE`. */
void keep_opt_out(void) {
    if (initial_value(SITE_VARIABLE) && has_opted_out()) setenv("SLURM_MPIWHY_RUN", "off", 1);
}

/* Python loads MPI late, when its pools of threads may have started unseen. */
bool may_be_parallel(void) {
    char path[1024] = "";
    syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", path, sizeof path - 1);
    return is_worker() || (!is_only_rank() && !strncmp(strrchr(path, '/') ?: "", "/python", 7));
}

/* Such as `mpirun --version` or `flux jobs`. */
bool is_a_question(int argc, char **argv) {
    if (argc < 2 || (argc == 2 && *argv[1] == '-')) return true;
    return !strcmp(strrchr(argv[0], '/') ? strrchr(argv[0], '/') + 1 : argv[0], "flux") && strcmp(argv[1], "run");
}

static void name_this_process(char *text, size_t size) {
    struct utsname node = {0};
    syscall(SYS_uname, &node);
    snprintf(text, size, "%d@%s", own_pid(), node.nodename);
}

/* In a launcher that belongs to no run yet. The id is like those of recording/store.py. */
bool start_site_run(void) {
    static char run[16384];
    char command[96];
    uint64_t random[2] = {0};
    const char *site = initial_value(SITE_VARIABLE);
    if (!site || has_opted_out() || !clock_gettime || read_file("/dev/urandom", (char *)random, sizeof random) <= 0) return false;
    unsigned long now_ms = clock_ns(CLOCK_REALTIME) / 1000000;
    if (snprintf(run, sizeof run, "%011lx%012lx%s", now_ms, *random >> 16, site) >= (int)sizeof run) return false;
    name_this_process(command, sizeof command);
    return !setenv(RUN_VARIABLE, run, 1) && !setenv(COMMAND_VARIABLE, command, 1) && copy_environment();
}

bool is_sites_command(void) {
    char own[96];
    const char *command = initial_value(COMMAND_VARIABLE);
    if (!command || number_in(COMMAND_VARIABLE) != own_pid() || !has_option(OPTION_SITE, NULL)) return false;
    name_this_process(own, sizeof own);
    return !strcmp(command, own);
}

/* After MPI_Abort, Hydra just exits, and its proxies kill the ranks when they lose its sockets.
   That must not wait for the result. With other threads, a socket may still be in use. */
static void close_sockets_but(int kept) {
    struct stat status;
    if (syscall(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &status, 0) != 0 || status.st_nlink > LINKS_WITH_ONE_THREAD) return;
    struct listing open = listing_of(own_pid(), "fd");
    for (int each; (each = next_listed(&open));)
        if (each > STDERR_FILENO && each != kept && syscall(SYS_fstat, each, &status) == 0 && S_ISSOCK(status.st_mode)) close_raw(each);
}

/* The scheduler kills the agent as the command ends, so the command waits for its result. A job
   that started no agent waits for nothing. */
void report_end(int status) {
    KEEP_ERRNO;
    int connection = is_sites_command() ? send_to_agent(MESSAGE_END, -1, 0) : -1;
    if (connection < 0) return;
    syscall(SYS_sendto, connection, &(char){(char)status}, 1, MSG_NOSIGNAL, NULL, 0);
    close_sockets_but(connection);
    await_work(connection, AGENT_START_MS);
    close_raw(connection);
}
