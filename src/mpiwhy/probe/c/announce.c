/* Hands the record to the node's agent, over a Unix socket that has no file. The socket's name is
   also the node's lock: the rank that binds it starts the agent. */
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>

#include "probe.h"

enum { BACKLOG = 4096, TRIES = 20, PAUSE_MS = 1, FAREWELL_MS = 400 };

struct address {
    struct sockaddr_un socket;
    socklen_t length;
};

static struct address address_of(const char *job, const char *step) {
    struct address address = {.socket.sun_family = AF_UNIX};
    const char *run = setting(RUN_VARIABLE);
    int id_length = (int)strcspn(run, ":");
    int length = snprintf(address.socket.sun_path + 1, sizeof address.socket.sun_path - 1, "mpiwhy-%.*s%s%.20s%s%.20s",
                          id_length < 40 ? id_length : 40, run, *job ? "-" : "", job, *job ? "." : "", step);
    address.length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    return address;
}

static int new_socket(int flags) { return (int)syscall(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0); }

static int bound_to(const struct address *address) {
    int descriptor = new_socket(SOCK_NONBLOCK);
    if (descriptor >= 0 && syscall(SYS_bind, descriptor, &address->socket, address->length) == 0) return descriptor;
    close_raw(descriptor);
    return -1;
}

int claim_node(void) {
    struct address agent = address_of("", "");
    int listener = bound_to(&agent);
    if (listener >= 0) syscall(SYS_listen, listener, BACKLOG);
    return listener;
}

/* Anyone on the node can bind any such name, and the record holds the rank's environment. */
static bool peer_is_trusted(int connection) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (syscall(SYS_getsockopt, connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return false;
    return peer.uid == (uid_t)syscall(SYS_geteuid) || peer.uid == 0;
}

/* Sends one byte, and a descriptor unless it is -1. Returns the connection, or -1, with EAGAIN if
   the agent's queue of callers stayed full. */
int tell_agent(char kind, int descriptor, int patience_s) {
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof descriptor)];
    } control;
    memset(&control, 0, sizeof control);
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    control.header.cmsg_len = CMSG_LEN(sizeof descriptor);
    memcpy(CMSG_DATA(&control.header), &descriptor, sizeof descriptor);
    struct address agent = address_of("", "");
    struct iovec byte = {&kind, 1};
    struct msghdr message = {
        .msg_iov = &byte, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = descriptor < 0 ? 0 : sizeof control};
    int connection = new_socket(patience_s ? 0 : SOCK_NONBLOCK);
    if (patience_s) syscall(SYS_setsockopt, connection, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){patience_s, 0}, sizeof(struct timeval));
    if (connection >= 0 && syscall(SYS_connect, connection, &agent.socket, agent.length) == 0 &&
        peer_is_trusted(connection) && syscall(SYS_sendmsg, connection, &message, MSG_NOSIGNAL) == 1)
        return connection;
    close_raw(connection);
    return -1;
}

void await_hang_up(int connection, int milliseconds) {
    struct timespec limit = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    struct pollfd awaited = {.fd = connection, .events = POLLRDHUP};
    syscall(SYS_ppoll, &awaited, 1, milliseconds < 0 ? NULL : &limit, NULL, 0);
}

void pause_briefly(void) { await_hang_up(-1, PAUSE_MS); }

/* One rank of each Slurm step wins this second lock. */
static int claim_step(void) {
    const char *job = setting("SLURM_JOB_ID"), *step = setting("SLURM_STEP_ID");
    if (!job || !step) return -1;
    struct address address = address_of(job, step);
    return bound_to(&address);
}

void announce(int record_descriptor) {
    int connection = -1, listener = -1;
    bool is_full = false;
    /* Another rank can have bound the name and not be listening yet. */
    for (int try = 0; try < TRIES; try++) {
        errno = 0;
        if ((connection = tell_agent(MESSAGE_RECORD, record_descriptor, 0)) >= 0 || (is_full = errno == EAGAIN)) break;
        if (listener < 0 && (listener = claim_node()) < 0) pause_briefly();
    }
    if (is_full) announce_later(record_descriptor);
    int step_lock = connection >= 0 || is_full ? claim_step() : -1;
    if (listener >= 0 || step_lock >= 0) start_agent(listener, step_lock);
    close_raw(connection);
    close_raw(listener);
    close_raw(step_lock);
}

/* Slurm's cgroup tracking kills whatever is left of a step, and then waits a whole second. Letting
   the agent leave first is quicker than that, and saves the record of a very short step. */
static bool agent_would_be_killed(void) {
    char cgroups[2048];
    return read_file("/proc/self/cgroup", cgroups, sizeof cgroups) > 0 && strstr(cgroups, "/step_");
}

void say_farewell(void) {
    if (!owns_record() || !agent_would_be_killed()) return;
    int connection = tell_agent(MESSAGE_FAREWELL, -1, 0);
    if (connection >= 0) await_hang_up(connection, FAREWELL_MS);
    close_raw(connection);
}
