"""Lets DuckDB call a Python function, and carries each type's values there and back without loss."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import count
from typing import Any

from carbon_ingest.compiler.constants import constant, constant_as
from carbon_ingest.compiler.fragments import Expr, Fact, filled, for_each, typed
from carbon_ingest.compiler.refusals import too_deep, unsupported
from carbon_ingest.compiler.types import Type
from carbon_ingest.compiler.values import numerics
from carbon_ingest.compiler.values.intervals import Interval
from carbon_ingest.errors import CarbonError
from carbon_ingest.model.engine import PythonFunction

MONTHS_OF = "(year($0) * 12 + month($0))"
MICROS_OF = "(hour($0) * 3600000000 + minute($0) * 60000000 + microsecond($0))"

_REMEMBERED = 2_048
_LONGEST_FOLDED = 200
_INFINITE = 2**63 - 1
_numbers = count()


def _same(value: Any) -> Any:
    return value


def _read_moment(value: int) -> float:
    return math.copysign(math.inf, value) if abs(value) == _INFINITE else value


def _finite(value: float) -> float:
    if math.isinf(value):
        raise unsupported("An infinite date or timestamp that is computed from a row", "Replace it with CASE.")
    return value


@dataclass(frozen=True)
class _Transport:
    sent_as: str
    send: str = "$0"
    receive: str = "$0"
    decode: Callable[[Any], Any] = _same
    encode: Callable[[Any], Any] = _same


def _moment(number: str, receive: str) -> _Transport:
    send = f"CASE $0 WHEN 'infinity' THEN {_INFINITE} WHEN '-infinity' THEN -{_INFINITE} ELSE {number} END"
    return _Transport("BIGINT", send, receive, _read_moment, _finite)


_TRANSPORTS = {
    "date": _moment("$0 - DATE '1970-01-01'", "make_date(CAST($0 AS INTEGER))"),
    **dict.fromkeys(("timestamp", "timestamptz"), _moment("epoch_us($0)", "make_timestamp($0)")),
    "time": _Transport(
        "BIGINT",
        "epoch_us($0)",
        "CASE $0 WHEN 86400000000 THEN TIME '24:00' ELSE TIME '00:00' + to_microseconds($0) END",
    ),
    "interval": _Transport(
        "BIGINT[]",
        f"CASE WHEN $0 IS NOT NULL THEN [{MONTHS_OF}, day($0), {MICROS_OF}] END",
        "to_months(CAST($0[1] AS INTEGER)) + to_days(CAST($0[2] AS INTEGER)) + to_microseconds($0[3])",
        Interval._make,
        list,
    ),
    "uuid": _Transport("VARCHAR", "CAST($0 AS VARCHAR)", "CAST($0 AS UUID)"),
}


def _transport(kind: Type) -> _Transport:
    if kind.element:
        inner = _transport(kind.element)
        return _Transport(
            f"{inner.sent_as}[]",
            decode=lambda items: [None if item is None else inner.decode(item) for item in items],
            encode=lambda items: [None if item is None else inner.encode(item) for item in items],
        )
    if kind.name in ("numeric", "money"):
        decode = (lambda text: numerics.trimmed(Decimal(text))) if kind.digits and not kind.has_fixed_scale else Decimal
        return _Transport("VARCHAR", "CAST($0 AS VARCHAR)", f"CAST($0 AS {kind.held_as})", decode, numerics.text_of)
    return _TRANSPORTS.get(kind.name) or _Transport(kind.held_as)


def _converted(value: Expr, kind: Type, *, is_sent: bool) -> Expr:
    if kind.element:
        return typed(kind, for_each(value, lambda item: _converted(item, kind.element or kind, is_sent=is_sent)))
    template = _transport(kind).send if is_sent else _transport(kind).receive
    return typed(kind, value) if template == "$0" else filled(kind, template, value)


def in_python(function: Callable[..., Any], result: Type, *values: Expr, takes_null: bool = False) -> Expr:
    """A call of the function. Unless it takes NULL, a NULL argument gives NULL. A call on constants is made at once."""
    if all(value.is_constant for value in values):
        # An error waits until the call is reached, since a CASE may keep it from being.
        with suppress(CarbonError):
            given = [value.value for value in values]
            made = function(*given) if takes_null or None not in given else None
            # DuckDB is slow to read a long list from SQL.
            if not isinstance(made, list) or len(made) <= _LONGEST_FOLDED:
                return (constant_as if result.scalar.digits or result.scalar.element else constant)(result, made)
    decoders, encode = [_transport(value.type).decode for value in values], _transport(result).encode

    def one(row: tuple[Any, ...]) -> Any:
        if None in row and not takes_null:
            return None
        made = function(*[None if item is None else decode(item) for decode, item in zip(decoders, row, strict=True)])
        return None if made is None else encode(made)

    parameters = tuple(_transport(value.type).sent_as for value in values)
    # Rows often repeat. But a list cannot be a key, and 0.0 would stand in for -0.0.
    can_remember = not any(kind.endswith("[]") or kind in ("FLOAT", "DOUBLE") for kind in parameters)
    remembering = lru_cache(_REMEMBERED)(one) if can_remember else one

    def run(*columns: list[Any]) -> list[Any]:
        rows = list(zip(*columns, strict=True))
        try:
            return list(map(remembering, rows))
        except RecursionError:
            raise too_deep() from None

    callback = PythonFunction(f"python_{next(_numbers)}", parameters, _transport(result).sent_as, run)
    sent = [_converted(value, value.type, is_sent=True) for value in values]
    return _converted(typed(result, t"{callback.name}({sent})", callback, Fact.LOCAL), result, is_sent=False)
