"""`inet` and `cidr`, held as the text that PostgreSQL prints."""

import re
from ipaddress import IPv4Address, IPv4Interface, IPv6Address, IPv6Interface, ip_interface

from carbon_ingest.compiler.refusals import failed, invalid, unsupported

Address = IPv4Interface | IPv6Interface


def _read(text: str) -> Address:
    try:
        if re.fullmatch(r"[0-9a-fA-F:.]+(/[0-9]+)?", text):
            return ip_interface(text)
    except ValueError:
        pass
    hint = "Write it in full, as '10.0.0.0/8' or '2001:db8::/32'."
    if re.fullmatch(r"(0x\w+|[0-9.]+)(/[0-9]+)?", text) and not re.search("[2-9][0-9]{2}|/[3-9][0-9]", text):
        raise unsupported("An address with parts left out, or with leading zeros,", hint)
    raise invalid("inet", text, hint)


def _host(address: IPv4Address | IPv6Address) -> str:
    is_ipv4_inside = address.version == 6 and 1 << 16 <= int(address) < 1 << 32
    return f"::{IPv4Address(int(address))}" if is_ipv4_inside else str(address)


def _printed(address: IPv4Address | IPv6Address, bits: int, *, is_network: bool) -> str:
    return _host(address) if bits == address.max_prefixlen and not is_network else f"{_host(address)}/{bits}"


def parse_inet(text: str) -> str:
    address = _read(text)
    return _printed(address.ip, address.network.prefixlen, is_network=False)


def parse_cidr(text: str) -> str:
    if _read(text).ip != _read(text).network.network_address:
        raise invalid("cidr", text, "It has bits set to the right of its mask.")
    return network(text)


def host(text: str) -> str:
    return text.partition("/")[0]


def mask_length(text: str) -> int:
    return _read(text).network.prefixlen


def with_mask(text: str) -> str:
    return f"{host(text)}/{mask_length(text)}"


def network(text: str) -> str:
    found = _read(text).network
    return _printed(found.network_address, found.prefixlen, is_network=True)


def broadcast(text: str) -> str:
    found = _read(text).network
    return _printed(found.broadcast_address, found.prefixlen, is_network=False)


def netmask(text: str) -> str:
    return _host(_read(text).netmask)


def set_mask_length(text: str, bits: int) -> str:
    address = _read(text)
    if not -1 <= bits <= address.max_prefixlen:
        raise failed("the mask's length is out of range")
    return _printed(address.ip, address.max_prefixlen if bits < 0 else bits, is_network=False)


def sort_key(text: str) -> str:
    """By family, then the bits of the network, with a shorter mask first, then the whole address."""
    address = _read(text)
    bits = f"{int(address.ip):0{address.max_prefixlen}b}"
    return f"{address.version}{bits[: address.network.prefixlen]}!{bits}"


def contains(outer: str, inner: str) -> bool:
    large, small = _read(outer).network, _read(inner)
    return small.ip in large and small.network.prefixlen >= large.prefixlen


def strictly_contains(outer: str, inner: str) -> bool:
    return contains(outer, inner) and mask_length(inner) > mask_length(outer)
