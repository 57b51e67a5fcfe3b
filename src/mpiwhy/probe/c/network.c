/* Where a rank listens and connects, and how long its name lookups take. */
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

#include "probe.h"

static bool read_address(const struct sockaddr *address, struct link *link) {
    const struct sockaddr_in *v4 = (const void *)address;
    const struct sockaddr_in6 *v6 = (const void *)address;
    if (address->sa_family == AF_INET) {
        *link = (struct link){.address = {[10] = 0xff, 0xff}, .port = __builtin_bswap16(v4->sin_port)};
        memcpy(link->address + 12, &v4->sin_addr, sizeof v4->sin_addr);
    } else if (address->sa_family == AF_INET6) {
        *link = (struct link){.port = __builtin_bswap16(v6->sin6_port)};
        memcpy(link->address, &v6->sin6_addr, sizeof v6->sin6_addr);
    }
    return address->sa_family == AF_INET || address->sa_family == AF_INET6;
}

static void note_connection(int descriptor, const struct sockaddr *address) {
    KEEP_ERRNO;
    struct link link;
    int type;
    if (!owns_record() || !read_address(address, &link)) return;
    if (syscall(SYS_getsockopt, descriptor, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) || type != SOCK_STREAM) return;
    link.phase = present_phase();
    __atomic_add_fetch(&record->tally.connects[link.phase], 1, __ATOMIC_RELAXED);
    uint32_t slot = __atomic_fetch_add(&record->tally.links_used, 1, __ATOMIC_RELAXED);
    if (slot < MAX_LINKS) record->links[slot] = link;
}

static void note_listening(int descriptor) {
    KEEP_ERRNO;
    struct sockaddr_storage own;
    struct link link;
    if (!owns_record() || syscall(SYS_getsockname, descriptor, &own, &(socklen_t){sizeof own})) return;
    if (!read_address((struct sockaddr *)&own, &link)) return;
    /* Transports try a port and drop it, so the latest are kept. */
    uint32_t slot = __atomic_fetch_add(&record->tally.ports_used, 1, __ATOMIC_RELAXED) % MAX_PORTS;
    record->tally.ports[slot] = link.port + (own.ss_family == AF_INET6 ? IPV6_PORT : 0);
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

#define LOOK_UP(wanted, ...)                                       \
    uint64_t began = is_starting_or_ending() ? now_ns() : 0;       \
    word result = real(__VA_ARGS__);                               \
    if (began) add_wait(LOOKUP, began, CALL_SITE, wanted);         \
    return result

HOOK(word, getaddrinfo, (const char *name, word b, word c, word d), LOOK_UP(name, name, b, c, d))
HOOK(word, gethostbyname, (const char *name), LOOK_UP(name, name))
HOOK(word, getnameinfo, (word a, word b, word c, word d, word e, word f, word g), LOOK_UP("", a, b, c, d, e, f, g))
HOOK(word, gethostbyaddr_r, (word a, word b, word c, word d, word e, word f, word g, word h), LOOK_UP("", a, b, c, d, e, f, g, h))

struct hook *const network_hooks[] = {
    &connect_hook, &listen_hook, &getaddrinfo_hook, &gethostbyname_hook, &getnameinfo_hook, &gethostbyaddr_r_hook, NULL};
