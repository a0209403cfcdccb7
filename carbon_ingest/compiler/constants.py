"""Constants: read from their text by PostgreSQL's rules, and written for each engine in one plain spelling."""

import math
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any

from carbon_ingest.compiler import types
from carbon_ingest.compiler.fragments import Expr, Fact
from carbon_ingest.compiler.refusals import invalid, unsupported
from carbon_ingest.compiler.types import FLOAT_BITS, INTEGER_BITS, STRINGS, Type
from carbon_ingest.compiler.values import calendar, containers, intervals, jsons, moments, networks, numerics, scalars
from carbon_ingest.compiler.values.ranges import RANGE_TYPES
from carbon_ingest.model import names
from carbon_ingest.model.relation import MAX_DIGITS

_READERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(STRINGS, str),
    **{name: partial(scalars.parse_integer, bits=bits) for name, bits in INTEGER_BITS.items()},
    **{name: partial(scalars.parse_float, bits=bits) for name, bits in FLOAT_BITS.items()},
    **{name: kind.parse for name, kind in RANGE_TYPES.items()},
    "bool": scalars.parse_boolean,
    "numeric": numerics.parse,
    "bytea": scalars.parse_bytes,
    "uuid": scalars.parse_uuid,
    "date": moments.parse_date,
    "time": moments.parse_time,
    "timestamp": partial(moments.parse_timestamp, has_zone=False),
    "timestamptz": partial(moments.parse_timestamp, has_zone=True),
    "interval": intervals.parse,
    "json": jsons.parse_json,
    "jsonb": jsons.parse_jsonb,
    "inet": networks.parse_inet,
    "cidr": networks.parse_cidr,
}
PRINTERS: dict[str, Callable[[Any], str]] = {
    **{name: partial(scalars.float_text, bits=bits) for name, bits in FLOAT_BITS.items()},
    **dict.fromkeys(("numeric", "money"), numerics.text_of),
    "bytea": lambda value: f"\\x{value.hex()}",
    "date": calendar.date_text,
    "time": calendar.time_text,
    "timestamp": calendar.timestamp_text,
    "timestamptz": partial(calendar.timestamp_text, zone="+00"),
    "interval": intervals.text_of,
}


def reader(kind: Type) -> Callable[[str], Any]:
    """PostgreSQL's input function for the type."""
    if kind.element:
        read = reader(kind.element)
        return lambda text: [None if item is None else read(item) for item in containers.parse_array(text)]
    if kind.name == "enum":
        return partial(_label, kind)
    if kind.name == "money" and kind.digits:
        return partial(_amount, kind.digits[1])
    if kind.name not in _READERS:
        raise unsupported(f"Reading a value of the type {kind} from text", "Cast the column to text.")
    return _READERS[kind.name]


def _label(kind: Type, text: str) -> str:
    if kind.labels and text not in kind.labels:
        raise invalid(f"enum {kind}", text, "It is none of the type's labels.")
    return text


def _amount(digits: int, text: str) -> Decimal:
    return numerics.rounded(numerics.parse(text.replace("$", "", 1).replace(",", "")), digits)


def literal(text: str | None, kind: Type) -> Expr:
    return constant(kind, None if text is None else reader(kind)(text))


def _numeric_type(values: list[Decimal]) -> Type:
    """The narrowest DECIMAL that holds them all with their own scales, if there is one."""
    scales = set(map(numerics.scale, values)) or {0}
    if len(scales) > 1 or not all(value.is_finite() for value in values):
        return types.NUMERIC
    precision = max(max(map(numerics.whole_digits, values), default=0), 1) + max(scales)
    return types.decimal(precision, max(scales)) if precision <= MAX_DIGITS else types.NUMERIC


def constant(kind: Type, value: Any) -> Expr:
    """A numeric gets the precision and scale of its value."""
    if kind.scalar.name == "numeric":
        numbers = [number for number in ((value or []) if kind.element else [value]) if number is not None]
        fitted = replace(_numeric_type(numbers), is_rounded=kind.scalar.is_rounded)
        kind = types.array_of(fitted) if kind.element else fitted
    return constant_as(kind, value)


def constant_as(kind: Type, value: Any) -> Expr:
    origin = _for_origin(kind, value)
    # PostgreSQL 13 has no infinite numerics.
    is_too_new = kind.scalar.name == "numeric" and "Infinity" in origin
    facts = frozenset([Fact.LOCAL] if is_too_new else () if origin.isascii() else [Fact.NEEDS_UTF8])
    return Expr(_for_warehouse(kind, value), origin, facts, type=kind, value=value)


def _text(kind: Type, value: Any) -> str:
    return intervals.iso_text(value) if kind.name == "interval" else PRINTERS.get(kind.name, str)(value)


def _for_origin(kind: Type, value: Any) -> str:
    if value is None:
        return f"NULL::{kind.at_origin}"
    if kind.name == "int4":
        return f"{value}::int4" if value >= 0 else f"({value})::int4"
    if kind.element:
        elements = [None if item is None else _text(kind.element, item) for item in value]
        return f"{names.literal(containers.array_text(elements))}::{kind.at_origin}"
    return f"{names.literal(_text(kind, value))}::{kind.at_origin}"


def _for_warehouse(kind: Type, value: Any) -> str:
    if value is None:
        text = "NULL"
    elif kind.element:
        text = f"[{', '.join(_for_warehouse(kind.element, item) for item in value)}]"
    elif kind.name == "interval":
        text = "to_months({}) + to_days({}) + to_microseconds({})".format(*value)
    elif kind.name in types.MOMENTS and math.isfinite(value):
        text = f"make_{'date' if kind.name == 'date' else 'timestamp'}({value})"
    elif kind.name == "bytea":
        text = f"unhex('{value.hex()}')"
    else:
        text = names.literal(_text(kind, value))
    return f"CAST({text} AS {kind.held_as})"
