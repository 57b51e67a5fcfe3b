"""The node's TCP sockets and addresses. The kernel is asked; no packet is sent."""

import _socket as socket  # `socket` is slow to import
import os
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import closing

from msgspec import Struct

from mpiwhy.linux import procfs
from mpiwhy.recording.records import Network

ESTABLISHED, SYN_SENT = 1, 2

# linux/netlink.h, linux/inet_diag.h and linux/tcp.h
_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP, _ERROR, _DONE, _TCP_INFO = 4, 20, 0x301, 2, 3, 2
_REQUEST = struct.Struct("=I2H8x4BI48x")
_HEAD = struct.Struct("=IH10x")
_SOCKET = struct.Struct("=BB4x2s16x16s28xI")
_ATTRIBUTE = struct.Struct("=HH")
_COUNTERS = struct.Struct("=120x2Q16x2I")
_MAPPED_IPV4 = bytes(10) + b"\xff\xff"
_FABRIC_DEVICES = re.compile(r"infiniband|cxi\d|kgni\d|hfi1|ipath")


class Socket(Struct, frozen=True):
    inode: int
    state: int
    address: str  # this and the port are the other end's
    port: int
    segments: int  # with data, in both directions
    size: int


def address_text(raw: bytes) -> str:
    if raw.startswith(_MAPPED_IPV4):
        return socket.inet_ntop(socket.AF_INET, raw[12:])
    return socket.inet_ntop(socket.AF_INET6, raw)


def _parse(message: bytes) -> Socket:
    family, state, port, raw, inode = _SOCKET.unpack_from(message)
    address = address_text(_MAPPED_IPV4 + raw[:4] if family == socket.AF_INET else raw)
    at, segments, size = _SOCKET.size, 0, 0
    while at + _ATTRIBUTE.size <= len(message):
        length, kind = _ATTRIBUTE.unpack_from(message, at)
        if kind == _TCP_INFO and length >= _ATTRIBUTE.size + _COUNTERS.size:
            counters = _COUNTERS.unpack_from(message, at + _ATTRIBUTE.size)
            size, segments = sum(counters[:2]), sum(counters[2:])
        at += max(4, -(-length // 4) * 4)
    return Socket(inode, state, address, port=int.from_bytes(port), segments=segments, size=size)


def _dump(kernel: socket.socket, family: int) -> Iterator[Socket]:
    states, extensions = 1 << ESTABLISHED | 1 << SYN_SENT, 1 << _TCP_INFO - 1
    head = _REQUEST.size, _BY_FAMILY, _DUMP
    kernel.send(_REQUEST.pack(*head, family, socket.IPPROTO_TCP, extensions, 0, states))
    while True:
        messages, at = kernel.recv(1 << 16), 0
        while at < len(messages):
            length, kind = _HEAD.unpack_from(messages, at)
            if kind in (_DONE, _ERROR):
                if family == socket.AF_INET and any(messages[at + _HEAD.size :][:4]):
                    raise OSError("this kernel does not list its sockets")
                return
            yield _parse(messages[at + _HEAD.size : at + length])
            at += -(-length // 4) * 4


def tcp_sockets() -> list[Socket] | None:
    """Those that are open or being opened; None if the kernel does not say."""
    try:
        kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)
        with closing(kernel):
            kernel.settimeout(1.0)
            return [*_dump(kernel, socket.AF_INET), *_dump(kernel, socket.AF_INET6)]
    except OSError:
        return None


def held_by(pids: Iterable[int], sockets: list[Socket]) -> list[Socket]:
    files = {file for pid in pids for file in procfs.open_files(pid).values()} if sockets else ()
    return [each for each in sockets if f"socket:[{each.inode}]" in files]


def describe_network() -> Network:
    routes = procfs.read_text("/proc/net/fib_trie")
    addresses = set(re.findall(r"([\d.]+)\n\s+/32 host LOCAL", routes))
    for line in procfs.read_text("/proc/net/if_inet6").splitlines():
        addresses.add(address_text(bytes.fromhex(line[:32])))
    return Network(sorted(addresses), sorted(filter(_FABRIC_DEVICES.match, os.listdir("/dev"))))
