"""Which addresses a model may fetch from."""

import asyncio
import re
import socket
from collections.abc import Callable, Iterable, Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import TypeAlias

from talentry._support import MaybeAwaitable, names, resolved
from talentry.errors import DefinitionError, ToolError

Resolver: TypeAlias = Callable[[str], MaybeAwaitable[Sequence[str]]]
"""A function from a host name to its IP addresses."""
IPAddress: TypeAlias = IPv4Address | IPv6Address

_HOST_NAME = re.compile(r"[\w-]+(\.[\w-]+)*\.?")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# Older Pythons take parts of the first for public. The second is Azure's host agent.
_NOT_PUBLIC = (IPv4Network("192.0.0.0/24"), IPv4Network("168.63.129.16/32"))


def is_public(address: IPAddress) -> bool:
    """Return whether the address is public. An IPv6 address that wraps an IPv4 address is judged by that."""
    if isinstance(address, IPv4Address):
        return address.is_global and not address.is_multicast and not any(address in net for net in _NOT_PUBLIC)
    wrapped = IPv4Address(address.packed[-4:]) if address in _NAT64 else address.ipv4_mapped or address.sixtofour
    return is_public(wrapped) if wrapped else address.is_global and address in _GLOBAL_UNICAST


async def system_resolver(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(entry[4][0]) for entry in found]


class AddressGuard:
    def __init__(self, allow: str | Iterable[str], resolver: Resolver) -> None:
        self._resolver = resolver
        self._hosts: set[str] = set()
        self._networks: list[IPv4Network | IPv6Network] = []
        for entry in names(allow):
            try:
                self._networks.append(ip_network(entry, strict=False))
            except ValueError:
                if not _HOST_NAME.fullmatch(entry):
                    raise DefinitionError(
                        f"allow= takes host names, addresses and networks, with no scheme or port; not {entry!r}."
                    ) from None
                self._hosts.add(entry.encode("idna").decode().lower().rstrip("."))

    async def addresses_of(self, host: str) -> list[IPAddress]:
        """Resolve and check the host. Connect to the addresses returned: a second lookup may give others."""
        try:
            addresses = [ip_address(host)]
        except ValueError:
            addresses = await self._look_up(host)
        if host.rstrip(".") not in self._hosts and not all(map(self._admits, addresses)):
            raise ToolError(f"{host} is a private, loopback or link-local address, which may not be fetched.")
        return addresses

    def _admits(self, address: IPAddress) -> bool:
        return is_public(address) or any(address in network for network in self._networks)

    async def _look_up(self, host: str) -> list[IPAddress]:
        try:
            found = await resolved(self._resolver(host))
        except (OSError, UnicodeError) as error:
            raise ToolError(f"The host {host} was not found: {error}") from error
        if not found:
            raise ToolError(f"The host {host} was not found.")
        return [ip_address(address) for address in dict.fromkeys(found)]
