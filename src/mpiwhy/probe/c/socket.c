/* The socket of the node's agent, which has no file. Its name is also the node's lock: the rank
   that binds it starts the agent. */
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>

#include "probe.h"

enum { BACKLOG = 4096 };

struct address {
    struct sockaddr_un socket;
    socklen_t length;
};

static struct address address_of(const char *job, const char *step) {
    struct address address = {.socket.sun_family = AF_UNIX};
    const char *run = initial_value(RUN_VARIABLE);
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
int send_to_agent(char kind, int descriptor, int patience_s) {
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

/* One rank of each Slurm step wins this second lock. */
int claim_step(void) {
    const char *job, *step;
    if (!in_slurm_step(&job, &step)) return -1;
    struct address address = address_of(job, step);
    return bound_to(&address);
}
