/* Where a rank listens and connects. */
#include <netinet/in.h>
#include <sys/socket.h>

#include "probe.h"

static bool read_address(const struct sockaddr *address, struct connection *connection) {
    const struct sockaddr_in *v4 = (const void *)address;
    const struct sockaddr_in6 *v6 = (const void *)address;
    if (address->sa_family == AF_INET) {
        *connection = (struct connection){.address = {[10] = 0xff, 0xff}, .port = __builtin_bswap16(v4->sin_port)};
        memcpy(connection->address + 12, &v4->sin_addr, sizeof v4->sin_addr);
    } else if (address->sa_family == AF_INET6) {
        *connection = (struct connection){.port = __builtin_bswap16(v6->sin6_port)};
        memcpy(connection->address, &v6->sin6_addr, sizeof v6->sin6_addr);
    }
    return address->sa_family == AF_INET || address->sa_family == AF_INET6;
}

static void note_connection(int descriptor, const struct sockaddr *address) {
    KEEP_ERRNO;
    struct connection connection;
    int type;
    if (!owns_record() || !read_address(address, &connection)) return;
    if (syscall(SYS_getsockopt, descriptor, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) || type != SOCK_STREAM) return;
    connection.phase = present_phase();
    __atomic_add_fetch(&record->totals.connects[connection.phase], 1, __ATOMIC_RELAXED);
    uint32_t at = __atomic_fetch_add(&record->totals.connections_used, 1, __ATOMIC_RELAXED);
    if (at < MAX_CONNECTIONS) record->connections[at] = connection;
}

static void note_listening(int descriptor) {
    KEEP_ERRNO;
    struct sockaddr_storage own;
    struct connection connection;
    if (!owns_record() || syscall(SYS_getsockname, descriptor, &own, &(socklen_t){sizeof own})) return;
    if (!read_address((struct sockaddr *)&own, &connection)) return;
    /* Transports try a port and drop it, so the latest are kept. */
    uint32_t at = __atomic_fetch_add(&record->totals.ports_used, 1, __ATOMIC_RELAXED) % MAX_PORTS;
    record->totals.ports[at] = connection.port + (own.ss_family == AF_INET6 ? IPV6_PORT : 0);
}

/* Noted after the kernel has checked the address. */
HOOK(int, connect, (int descriptor, const struct sockaddr *address, socklen_t length),
     int result = real(descriptor, address, length);
     if (!result || errno == EINPROGRESS) note_connection(descriptor, address);
     return result)

HOOK(int, listen, (int descriptor, int backlog),
     int result = real(descriptor, backlog);
     if (!result) note_listening(descriptor);
     return result)

struct hook *const tcp_hooks[] = {&connect_hook, &listen_hook, NULL};
