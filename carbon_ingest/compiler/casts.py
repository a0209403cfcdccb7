"""Which casts exist, where each applies by itself, and how it is made."""

from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from enum import IntEnum
from functools import partial
from itertools import permutations, product

from carbon_ingest.compiler import decimals, printing, types
from carbon_ingest.compiler.callbacks import MICROS_OF, in_python
from carbon_ingest.compiler.constants import constant, literal, reader
from carbon_ingest.compiler.fragments import (
    Expr,
    Fact,
    fail,
    filled,
    for_each,
    held_as,
    paired,
    reusing,
    typed,
)
from carbon_ingest.compiler.refusals import failed, unsupported
from carbon_ingest.compiler.types import (
    FLOAT_BITS,
    INTEGER_BITS,
    MOMENTS,
    NUMBERS,
    NUMERIC,
    STRINGS,
    TEXT,
    TIMESTAMPS,
    Type,
)
from carbon_ingest.compiler.values import calendar, jsons, networks, scalars
from carbon_ingest.compiler.values.calendar import DAY


class Where(IntEnum):
    """Where a cast applies. Each includes those before it."""

    IMPLICIT = 1
    ASSIGNMENT = 2
    EXPLICIT = 3


FAMILIES = (NUMBERS, STRINGS, (*MOMENTS, "time"), types.NETWORKS)
_INTEGER_DIGITS = {"int2": 5, "int4": 10, "int8": 19}
# Text of these forms is read alike by DuckDB, which is far quicker than Python.
_PLAIN_TEXT = {
    **{name: f"-?[0-9]{{1,{digits - 1}}}" for name, digits in _INTEGER_DIGITS.items()},
    **dict.fromkeys(FLOAT_BITS, r"-?[0-9]{1,15}(\.[0-9]{1,15})?"),
    "numeric": r"(0|-?[1-9][0-9]{0,99})(\.[0-9]{1,99})?",
    "bool": "true|false",
    "uuid": "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "date": r"[12]\d{3}-\d\d-\d\d",
    "timestamp": r"[12]\d{3}-\d\d-\d\d([ T]([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?Z?)?",
    "timestamptz": r"[12]\d{3}-\d\d-\d\d([ T]([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|\+00(:00)?)?)?",
}

Cast = Callable[[Expr, Type], Expr]


def _unchanged(value: Expr, target: Type) -> Expr:
    return constant(target, value.value) if value.is_constant else replace(value, type=target)


def _by(template: str) -> Cast:
    return lambda value, target: filled(target, template.replace("$T", target.held_as), value)


def _by_python(function: Callable[..., object]) -> Cast:
    return lambda value, target: in_python(function, target, value)


def _from_text(value: Expr, target: Type) -> Expr:
    if value.is_constant or target.name not in _PLAIN_TEXT:
        return in_python(reader(target), target, value)
    quick = f"CASE WHEN regexp_full_match($0, '{_PLAIN_TEXT[target.name]}') THEN TRY_CAST($0 AS {target.held_as}) END"
    return reusing(
        [value], lambda text: filled(target, f"coalesce({quick}, $1)", text, in_python(reader(target), target, text))
    )


def _to_string(value: Expr, target: Type) -> Expr:
    name = value.type.name
    if name == "bpchar":
        text = (
            in_python(lambda padded: padded.rstrip(" "), TEXT, value)
            if value.is_constant
            else filled(TEXT, "rtrim($0, ' ')", value)
        )
    elif name in ("bool", "inet"):
        text = (
            filled(TEXT, "CAST($0 AS VARCHAR)", value) if name == "bool" else in_python(networks.with_mask, TEXT, value)
        )
    else:
        text = value if name in STRINGS else printing.printed(value)
    return _unchanged(text, target)


def _number(value: Expr, target: Type) -> Expr:
    source, name = value.type, target.name
    if name == "numeric" and source.name in FLOAT_BITS:
        bits = FLOAT_BITS[source.name]
        quick = f"printf('%.{6 if bits == 32 else 15}g', CAST($0 AS DOUBLE))"
        template = f"CASE WHEN abs($0) BETWEEN 0.001 AND {1e5 if bits == 32 else 1e14} THEN {quick} ELSE $1 END"
        slow = partial(in_python, partial(scalars.numeric_of, bits=bits), NUMERIC)
        return (
            slow(value)
            if value.is_constant
            else reusing([value], lambda number: filled(NUMERIC, template, number, slow(number)))
        )
    if name == "numeric":
        kind = types.decimal(_INTEGER_DIGITS[source.name], 0)
        return (
            in_python(Decimal, NUMERIC, value)
            if value.is_constant
            else replace(held_as(kind, value), column=value.column)
        )
    if name in INTEGER_BITS:
        if source.is_long_numeric or (value.is_constant and source.name not in FLOAT_BITS):
            return in_python(lambda number: scalars.integer_of(Decimal(number), INTEGER_BITS[name]), target, value)
        if source.name in INTEGER_BITS and INTEGER_BITS[source.name] < INTEGER_BITS[name]:
            return replace(held_as(target, value), column=value.column)
        exact = "round_even($0, 0)" if source.name in FLOAT_BITS else "$0"
        overflow = f"CASE WHEN $0 IS NOT NULL THEN {fail(f'{target} out of range')} END"
        return filled(target, f"coalesce(TRY_CAST({exact} AS {target.held_as}), {overflow})", value)
    if source.is_long_numeric or (value.is_constant and source.name not in FLOAT_BITS):
        return in_python(lambda number: scalars.parse_float(str(number), FLOAT_BITS[name]), target, value)
    if source.digits and source.digits[0] > (15 if name == "float8" else 6):
        # DuckDB's own cast divides, and so can miss the nearest float.
        return filled(target, f"CAST(CAST($0 AS VARCHAR) AS {target.held_as})", value)
    if source.name == "float8":
        is_lost = (
            "$0 <> 0 AND isfinite($0) AND NOT (abs($0) > 7.006492321624085e-46 AND abs($0) < 3.4028235677973366e38)"
        )
        return filled(target, f"CASE WHEN {is_lost} THEN {fail('real out of range')} ELSE CAST($0 AS FLOAT) END", value)
    return held_as(target, value)


def _date_to_timestamp(value: Expr, target: Type) -> Expr:
    if value.is_constant:
        return in_python(
            lambda days: calendar.checked_timestamp(days * DAY) if isinstance(days, int) else days, target, value
        )
    return held_as(target, value)


def _from_jsonb(value: Expr, target: Type) -> Expr:
    text = in_python(partial(jsons.scalar, kind="boolean" if target.name == "bool" else "number"), TEXT, value)
    return _from_text(text, target) if target.name == "bool" else converted(_from_text(text, NUMERIC), target)


def _from_money(value: Expr, _: Type) -> Expr:
    return typed(types.decimal(*value.type.digits or (0, 0)), value)


CASTS: dict[tuple[str, str], tuple[Where, Cast]] = {
    **{
        (source, target): (
            Where.IMPLICIT if NUMBERS.index(source) < NUMBERS.index(target) else Where.ASSIGNMENT,
            _number,
        )
        for source, target in permutations(NUMBERS, 2)
    },
    **{
        (source, target): (Where.ASSIGNMENT if "citext" in (source, target) else Where.IMPLICIT, _to_string)
        for source, target in permutations(STRINGS, 2)
    },
    **dict.fromkeys([("citext", "text"), ("citext", "varchar")], (Where.IMPLICIT, _to_string)),
    **dict.fromkeys(product(["date"], TIMESTAMPS), (Where.IMPLICIT, _date_to_timestamp)),
    **dict.fromkeys(product(TIMESTAMPS, ["date", "time"]), (Where.ASSIGNMENT, _by("CAST($0 AS $T)"))),
    **dict.fromkeys(product(["jsonb"], ["bool", *NUMBERS]), (Where.EXPLICIT, _from_jsonb)),
    ("timestamp", "timestamptz"): (Where.IMPLICIT, _unchanged),
    ("timestamptz", "timestamp"): (Where.ASSIGNMENT, _unchanged),
    ("time", "interval"): (Where.IMPLICIT, _by("to_microseconds(epoch_us($0))")),
    ("interval", "time"): (
        Where.ASSIGNMENT,
        _by(f"TIME '00:00' + to_microseconds(({MICROS_OF} % {DAY} + {DAY}) % {DAY})"),
    ),
    ("bool", "int4"): (Where.EXPLICIT, _by("CAST($0 AS INTEGER)")),
    ("int4", "bool"): (Where.EXPLICIT, _by("$0 <> 0")),
    ("json", "jsonb"): (Where.ASSIGNMENT, _by_python(jsons.parse_jsonb)),
    ("jsonb", "json"): (Where.ASSIGNMENT, _unchanged),
    ("cidr", "inet"): (Where.IMPLICIT, _by_python(networks.parse_inet)),
    ("inet", "cidr"): (Where.ASSIGNMENT, _by_python(networks.network)),
    ("money", "numeric"): (Where.ASSIGNMENT, _from_money),
}


def _cast_between(source: Type, target: Type) -> tuple[Where, Cast] | None:
    if source.element and target.element:
        inner = _cast_between(source.element, target.element)
        return inner and (inner[0], lambda value, kind: for_each(value, lambda item: inner[1](item, kind.scalar)))
    if (source.name, target.name) in CASTS:
        return CASTS[source.name, target.name]
    if target.name in STRINGS:
        return Where.ASSIGNMENT, _to_string
    return (Where.EXPLICIT, _from_text) if source.name in STRINGS else None


def can_convert(source: Type, target: Type, where: Where = Where.IMPLICIT) -> bool:
    found = _cast_between(source, target)
    return source.name == "unknown" or source.is_same(target) or (found is not None and found[0] <= where)


def _is_portable(source: Type, target: Type) -> bool:
    """Between text and other types, what is taken and what is printed depend on an origin's version and settings."""
    if target.name in STRINGS and source.name in (*INTEGER_BITS, "uuid", "bool", "enum", "citext", "other", *MOMENTS):
        return target.name != "citext"
    return any({source.name, target.name} <= set(family) - {"citext"} for family in FAMILIES)


def converted(value: Expr, target: Type, where: Where = Where.EXPLICIT) -> Expr:
    """The value as this type, whatever length or precision the type has."""
    source, target = value.type, target.plain
    if source.name == "unknown":
        return literal(value.value, target)
    if source.is_same(target):
        return value
    found = _cast_between(source, target)
    if {source.name, target.name} - INTEGER_BITS.keys() == {"bytea"}:
        raise unsupported("A cast between an integer and bytea", "Use to_hex, encode and decode.")
    if found is None or found[0] > where:
        raise failed(
            f"{source} cannot be cast to {target}" if found is None else f"{source} is given where {target} is needed",
            "Add a cast." if found else "",
        )
    made = found[1](value, target)
    if made.is_constant:
        return made
    origin = typed(made.type, t"{value}::{target.at_origin}", *([] if _is_portable(source, target) else [Fact.LOCAL]))
    return replace(typed(made.type, paired(made, origin)), column=made.column if source.name != "bpchar" else None)


def _to_length(value: Expr, target: Type, where: Where) -> Expr:
    length = target.length or 0
    if target.name in STRINGS:
        cut = f"left($0, {length})" if target.name == "varchar" else f"rpad($0, {length}, ' ')"
        too_long = f"WHEN length(rtrim($0, ' ')) > {length} THEN {fail(f'a value is too long for {target}({length})')}"
        return filled(target, cut if where is Where.EXPLICIT else f"CASE {too_long} ELSE {cut} END", value)
    unit, origin = (
        int(10 ** (6 - min(length, 6))),
        calendar.days_of(2000, 1, 1) * DAY if target.name in TIMESTAMPS else 0,
    )

    def rounded(micros: int) -> int:
        """Half goes away from PostgreSQL's own epoch."""
        if not isinstance(micros, int):
            return micros
        return origin + (abs(micros - origin) + unit // 2) // unit * unit * (1 if micros >= origin else -1)

    if target.name == "interval":
        return in_python(lambda interval: interval._replace(micros=rounded(interval.micros)), target, value)
    return in_python(rounded, target, value)


def limited(value: Expr, target: Type, precision: tuple[int, int] | None = None, where: Where = Where.EXPLICIT) -> Expr:
    """A value that has the type already, cut or rounded to the type's length or to a numeric's precision and scale."""
    if (precision is None and target.scalar.length is None) or (value.type == target and precision is None):
        return value
    if target.element:
        return for_each(value, lambda item: limited(item, target.scalar, precision, where))
    made = decimals.declared(value, *precision) if precision else _to_length(value, target, where)
    size = "{},{}".format(*precision) if precision else target.length
    is_portable = target.name != "citext" and (precision is None or 0 <= precision[1] <= precision[0])
    origin = typed(made.type, t"{value}::{target.at_origin}({size})", Fact.NEEDS_UTF8 if is_portable else Fact.LOCAL)
    return made if made.is_constant else typed(made.type, paired(made, origin))


def known(value: Expr) -> Expr:
    """A literal that nothing has given a type is text."""
    return converted(value, TEXT) if value.type.name == "unknown" else value
