"""Ranges and network addresses."""

from collections.abc import Callable
from functools import partial

from carbon_ingest.compiler.allow_list.entry import Entry, Python, entries
from carbon_ingest.compiler.callbacks import in_python
from carbon_ingest.compiler.fragments import Expr, filled, reusing
from carbon_ingest.compiler.types import BOOL
from carbon_ingest.compiler.values import networks
from carbon_ingest.compiler.values.ranges import RANGE_TYPES, RangeType


def _flipped(function: Callable[..., bool]) -> Python:
    return Python(lambda left, right: function(right, left))


def _has_element(kind: RangeType, held: Expr, value: Expr) -> Expr:
    """Joins are made on this, so DuckDB reads the bounds itself, unless they are numerics or BC."""
    if kind.element == "numeric":
        return in_python(kind.has_element, BOOL, held, value)
    lower, upper = (f"""CAST(trim(split_part($0, ',', {part}), '[]()"') AS {value.type.held_as})""" for part in (1, 2))
    template = f"""CASE WHEN $0 IS NULL OR $1 IS NULL THEN NULL WHEN $0 = 'empty' THEN false WHEN contains($0, 'BC') THEN $2
        WHEN CASE WHEN $0 LIKE '(,%' THEN false WHEN $0 LIKE '[%' THEN $1 < {lower} ELSE $1 <= {lower} END THEN false
        WHEN $0 LIKE '%,)' THEN true WHEN $0 LIKE '%]' THEN $1 <= {upper} ELSE $1 < {upper} END"""
    return reusing(
        [held, value], lambda *named: filled(BOOL, template, *named, in_python(kind.has_element, BOOL, *named))
    )


def _of_range(name: str, kind: RangeType) -> list[Entry]:
    element = kind.element
    return [
        *entries(
            f"{name}({element}, {element}, bounds text?) -> {name}",
            Python(kind.make, takes_null=True),
            takes_infinity=True,
        ),
        *entries(f"@>({name}, {name}) -> bool", Python(kind.contains), is_sent=True),
        *entries(f"<@({name}, {name}) -> bool", _flipped(kind.contains), is_sent=True),
        *entries(f"@>({name}, {element}) -> bool", partial(_has_element, kind), is_sent=True, takes_infinity=True),
        *entries(
            f"<@({element}, {name}) -> bool",
            lambda value, held: _has_element(kind, held, value),
            is_sent=True,
            takes_infinity=True,
        ),
        *entries(f"&&({name}, {name}) -> bool", Python(kind.overlaps), is_sent=True),
        *entries(f"<<({name}, {name}) -> bool", Python(kind.is_before), is_sent=True),
        *entries(f">>({name}, {name}) -> bool", _flipped(kind.is_before), is_sent=True),
        *entries(f"*({name}, {name}) -> {name}", Python(kind.intersection)),
        *entries(f"lower({name}) -> {element}", Python(kind.lower)),
        *entries(f"upper({name}) -> {element}", Python(kind.upper)),
        *entries(f"isempty({name}) -> bool", "$0 = 'empty'", is_sent=True),
        *entries(f"lower_inc({name}) -> bool", "$0 LIKE '[%'", is_sent=True),
        *entries(f"upper_inc({name}) -> bool", "$0 LIKE '%]'", is_sent=True),
        *entries(f"lower_inf({name}) -> bool", "$0 LIKE '(,%'", is_sent=True),
        *entries(f"upper_inf({name}) -> bool", "$0 LIKE '%,)'", is_sent=True),
    ]


RANGES: list[Entry] = [entry for name, kind in RANGE_TYPES.items() for entry in _of_range(name, kind)]

NETWORKS: list[Entry] = [
    *entries(">>(inet, inet) -> bool", Python(networks.strictly_contains), is_sent=True),
    *entries("<<(inet, inet) -> bool", _flipped(networks.strictly_contains), is_sent=True),
    *entries(">>=(inet, inet) -> bool", Python(networks.contains), is_sent=True),
    *entries("<<=(inet, inet) -> bool", _flipped(networks.contains), is_sent=True),
    *entries(
        "&&(inet, inet) -> bool", Python(lambda a, b: networks.contains(a, b) or networks.contains(b, a)), is_sent=True
    ),
    *entries("host(inet) -> text", "split_part($0, '/', 1)", is_sent=True),
    *entries("family(inet) -> int4", "CASE contains($0, ':') WHEN true THEN 6 WHEN false THEN 4 END", is_sent=True),
    *entries("masklen(inet) -> int4", Python(networks.mask_length), is_sent=True),
    *entries("network(inet) -> cidr", Python(networks.network)),
    *entries("netmask(inet) -> inet", Python(networks.netmask)),
    *entries("broadcast(inet) -> inet", Python(networks.broadcast)),
    *entries("set_masklen(inet, count int4) -> inet", Python(networks.set_mask_length)),
    *entries(
        "set_masklen(cidr, count int4) -> cidr",
        Python(lambda *given: networks.network(networks.set_mask_length(*given))),
    ),
]
