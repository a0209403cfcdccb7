"""Reads and prints integers, floats, booleans, UUIDs and bytes as PostgreSQL does."""

import math
import re
from decimal import Decimal
from uuid import UUID

import numpy as np

from carbon_ingest.compiler.refusals import failed, invalid
from carbon_ingest.compiler.values import numerics
from carbon_ingest.compiler.values.numerics import OTHER_BASE, SPACES

_INTEGER_NAMES = {16: "smallint", 32: "integer", 64: "bigint"}
_FLOAT = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)", re.I)
_UUID = r"(?:[0-9a-f]{4}-?){7}[0-9a-f]{4}"


def within(value: int, bits: int) -> int:
    if not -(1 << bits - 1) <= value < 1 << bits - 1:
        raise failed(f"{_INTEGER_NAMES[bits]} out of range")
    return value


def parse_integer(text: str, bits: int) -> int:
    stripped = text.strip(SPACES)
    if not (re.fullmatch(r"[+-]?[0-9]+(_[0-9]+)*", stripped) or OTHER_BASE.fullmatch(stripped)):
        raise invalid(_INTEGER_NAMES[bits], text)
    return integer_of(numerics.parse(stripped), bits)


def integer_of(value: Decimal, bits: int) -> int:
    if not value.is_finite():
        raise failed(f"NaN and infinity cannot be cast to {_INTEGER_NAMES[bits]}")
    return within(int(numerics.rounded(value)), bits)


def from_bits(text: str, length: int, bits: int) -> int:
    """Text that is cast to bit(length), and then to an integer of this many bits."""
    if not (found := re.fullmatch("[xX]([0-9a-fA-F]*)|[bB]?([01]*)", text)):
        raise invalid("bit", text)
    digits = found[2] if found[1] is None else "".join(f"{int(digit, 16):04b}" for digit in found[1])
    number = int(digits[:length].ljust(length, "0"), 2)
    return number - (number >> bits - 1 << bits)


def parse_float(text: str, bits: int) -> float:
    found = _FLOAT.fullmatch(text.strip(SPACES))
    if not found:
        raise invalid("real" if bits == 32 else "double precision", text)
    with np.errstate(over="ignore"):
        value = float(np.float32(found[0])) if bits == 32 else float(found[0])
    if found[2] and (math.isinf(value) or (not value and found[2].strip("0."))):
        raise failed(f"{'real' if bits == 32 else 'double precision'} out of range")
    return value


def float_text(value: float, bits: int) -> str:
    """The shortest digits that read back as the same float."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    number = np.float32(value) if bits == 32 else value
    digits = np.format_float_scientific(number, trim="-")
    if (exponent := math.frexp(value)[1] - (24 if bits == 32 else 53)) > 0:
        # PostgreSQL never takes digits that lie half way to the next float.
        while abs(int(Decimal(digits)) - int(value)) >= 2 ** (exponent - 1):
            digits = np.format_float_scientific(number, len(Decimal(digits).as_tuple().digits), unique=False)
    is_plain = -4 <= int(digits.partition("e")[2]) < (6 if bits == 32 else 15)
    return f"{Decimal(digits):f}" if is_plain else digits


def numeric_of(value: float, bits: int) -> Decimal:
    """Only the digits that every float of this width is sure to have."""
    return numerics.parse(f"{value:.{6 if bits == 32 else 15}g}")


def parse_boolean(text: str) -> bool:
    word = text.strip(SPACES).lower()
    if word in ("on", "1") or (word and ("true".startswith(word) or "yes".startswith(word))):
        return True
    if word in ("of", "off", "0") or (word and ("false".startswith(word) or "no".startswith(word))):
        return False
    raise invalid("boolean", text)


def parse_uuid(text: str) -> str:
    if not re.fullmatch(rf"{_UUID}|\{{{_UUID}\}}", text, re.I):
        raise invalid("uuid", text)
    return str(UUID(text))


def parse_bytes(text: str) -> bytes:
    return from_hex(text[2:]) if text.startswith("\\x") else from_escapes(text)


def from_hex(text: str) -> bytes:
    try:
        return bytes.fromhex(text)
    except ValueError:
        raise invalid("bytea", text) from None


def from_escapes(text: str) -> bytes:
    def unescaped(found: re.Match[bytes]) -> bytes:
        if not found[1]:
            raise invalid("bytea", text)
        return found[1] if found[1] == b"\\" else bytes([int(found[1], 8)])

    return re.sub(rb"\\(\\|[0-3][0-7]{2})?", unescaped, text.encode())
