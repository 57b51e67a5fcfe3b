/* Where a rank listens and connects, and how long its name lookups take. */
#include <dlfcn.h>
#include <netdb.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

#include "probe.h"

static __typeof__(connect) *real_connect;
static __typeof__(listen) *real_listen;
static __typeof__(getaddrinfo) *real_getaddrinfo;
static __typeof__(getnameinfo) *real_getnameinfo;
static __typeof__(gethostbyname) *real_gethostbyname;
static __typeof__(gethostbyaddr_r) *real_gethostbyaddr_r;

void resolve_network(void) {
    real_connect = dlsym(RTLD_NEXT, "connect");
    real_listen = dlsym(RTLD_NEXT, "listen");
    real_getaddrinfo = dlsym(RTLD_NEXT, "getaddrinfo");
    real_getnameinfo = dlsym(RTLD_NEXT, "getnameinfo");
    real_gethostbyname = dlsym(RTLD_NEXT, "gethostbyname");
    real_gethostbyaddr_r = dlsym(RTLD_NEXT, "gethostbyaddr_r");
}

static bool read_address(const struct sockaddr *address, struct link *link) {
    const struct sockaddr_in *v4 = (const void *)address;
    const struct sockaddr_in6 *v6 = (const void *)address;
    if (address->sa_family == AF_INET) {
        *link = (struct link){.address = {[10] = 0xff, 0xff}, .port = ntohs(v4->sin_port)};
        memcpy(link->address + 12, &v4->sin_addr, sizeof v4->sin_addr);
    } else if (address->sa_family == AF_INET6) {
        *link = (struct link){.port = ntohs(v6->sin6_port)};
        memcpy(link->address, &v6->sin6_addr, sizeof v6->sin6_addr);
    }
    return address->sa_family == AF_INET || address->sa_family == AF_INET6;
}

static void note_connection(int descriptor, const struct sockaddr *address) {
    KEEP_ERRNO;
    struct link link;
    int type;
    if (!owns_record() || !read_address(address, &link)) return;
    if (getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) || type != SOCK_STREAM) return;
    link.phase = present_phase();
    __atomic_add_fetch(&record->tally.connects[link.phase], 1, __ATOMIC_RELAXED);
    uint32_t slot = __atomic_fetch_add(&record->tally.links_used, 1, __ATOMIC_RELAXED);
    if (slot < MAX_LINKS) record->links[slot] = link;
}

EXPORT int connect(int descriptor, __CONST_SOCKADDR_ARG address, socklen_t length) {
    resolve_libc();
    /* Noted after the kernel has checked the address. */
    int result = real_connect(descriptor, address, length);
    if (!result || errno == EINPROGRESS) note_connection(descriptor, address.__sockaddr__);
    return result;
}

EXPORT int listen(int descriptor, int backlog) {
    resolve_libc();
    int result = real_listen(descriptor, backlog);
    KEEP_ERRNO;
    struct sockaddr_storage own;
    struct link link;
    if (result || !owns_record() || getsockname(descriptor, (struct sockaddr *)&own, &(socklen_t){sizeof own})) return result;
    if (!read_address((struct sockaddr *)&own, &link)) return result;
    /* Transports try a port and drop it, so the latest are kept. */
    uint32_t slot = __atomic_fetch_add(&record->tally.ports_used, 1, __ATOMIC_RELAXED) % MAX_PORTS;
    record->tally.ports[slot] = link.port + (own.ss_family == AF_INET6 ? IPV6_PORT : 0);
    return result;
}

#define LOOK_UP(name, wanted, ...)                           \
    resolve_libc();                                          \
    uint64_t began = is_starting_or_ending() ? now_ns() : 0; \
    __auto_type result = real_##name(__VA_ARGS__);           \
    if (began) add_wait(LOOKUP, began, CALLER, wanted);      \
    return result

EXPORT int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    LOOK_UP(getaddrinfo, name, name, service, hints, found);
}

EXPORT struct hostent *gethostbyname(const char *name) { LOOK_UP(gethostbyname, name, name); }

EXPORT int getnameinfo(const struct sockaddr *address, socklen_t length, char *host, socklen_t host_size, char *service,
                       socklen_t service_size, int flags) {
    LOOK_UP(getnameinfo, "", address, length, host, host_size, service, service_size, flags);
}

EXPORT int gethostbyaddr_r(const void *address, socklen_t length, int family, struct hostent *entry, char *buffer,
                           size_t size, struct hostent **found, int *error) {
    LOOK_UP(gethostbyaddr_r, "", address, length, family, entry, buffer, size, found, error);
}
