"""The addresses that a user's URL may not reach: this machine, and metadata services."""

import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from pglake.errors import LakeError, SqlState
from pglake.storage.urls import redact

#: How the guard's answer is told from a server's own.
REFUSED = "AddressRefusedByPglake"

_INTERNAL = [
    ip_network(network)
    for network in (
        "0.0.0.0/8",
        "127.0.0.0/8",
        "169.254.0.0/16",
        "::/96",
        "fe80::/10",
        # Metadata services outside the link-local range: Alibaba, Azure, AWS, Google.
        "100.100.100.200/32",
        "168.63.129.16/32",
        "fd00:ec2::/32",
        "fd20:ce::254/128",
    )
]
_NAT64 = ip_network("64:ff9b::/96")


def is_internal(text: str) -> bool:
    address = ip_address(text.partition("%")[0])
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    return any(address in network for network in _INTERNAL)


def resolve(host: str) -> list[str]:
    return [str(found[4][0]) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


def refusal(url: str) -> LakeError:
    return LakeError(
        SqlState.INSUFFICIENT_PRIVILEGE,
        f'permission denied to reach "{redact(url)}"',
        detail="It leads to a loopback or link-local address.",
        hint="A superuser can allow that with lake.allow_url(prefix).",
    )
