"""`inet` and `cidr`, held as the text that PostgreSQL prints."""

import re
import socket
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
    return _bits(text)[1]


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


def _bits(text: str) -> tuple[str, int]:
    """The address in binary digits, and the length of its mask. This is far quicker than `ipaddress`."""
    address, _, mask = text.partition("/")
    packed = socket.inet_pton(socket.AF_INET6 if ":" in address else socket.AF_INET, address)
    return f"{int.from_bytes(packed):0{8 * len(packed)}b}", int(mask or 8 * len(packed))


def sort_key(text: str) -> str:
    """By family, then the bits of the network, with a shorter mask first, then the whole address."""
    bits, mask = _bits(text)
    return f"{len(bits):03}{bits[:mask]}!{bits}"


def contains(outer: str, inner: str) -> bool:
    (large, mask), (small, inner_mask) = _bits(outer), _bits(inner)
    return len(large) == len(small) and inner_mask >= mask and large[:mask] == small[:mask]


def strictly_contains(outer: str, inner: str) -> bool:
    return contains(outer, inner) and mask_length(inner) > mask_length(outer)
