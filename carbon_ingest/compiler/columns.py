"""Between a table's columns and a query's values: the type that a column has, and the column that a value is stored in."""

from dataclasses import replace

from carbon_ingest.compiler import casts, decimals, printing, types
from carbon_ingest.compiler.callbacks import in_python
from carbon_ingest.compiler.fragments import (
    Expr,
    Fact,
    Sql,
    TableColumn,
    fail,
    filled,
    for_each,
    held_as,
    paired,
    typed,
)
from carbon_ingest.compiler.refusals import failed
from carbon_ingest.compiler.types import NAMED, TEXT, Type
from carbon_ingest.compiler.values import intervals
from carbon_ingest.compiler.values.numerics import SIGNIFICANT_DIGITS
from carbon_ingest.model.names import always_quoted, quote
from carbon_ingest.model.relation import MAX_DIGITS, Column, OriginColumn, decimal_digits, declared_digits

_ICEBERG = {
    "bool": "boolean",
    "int2": "int",
    "int4": "int",
    "int8": "long",
    "float4": "float",
    "float8": "double",
    "bytea": "binary",
    **{name: name for name in ("uuid", "date", "time", "timestamp", "timestamptz")},
}
_BY_ICEBERG = {stored: name for name, stored in _ICEBERG.items()} | {"string": "text"}
_ALIASES = {"name": "text", "char": "text", "oid": "int8"}
_LENGTH_OFFSETS = {"varchar": 4, "bpchar": 4, "time": 0, "timestamp": 0, "timestamptz": 0}
_ISO_INTERVAL = r"^P(?:(-?\d+)Y)?(?:(-?\d+)M)?(?:(-?\d+)D)?T?(?:(-?\d+)H)?(?:(-?\d+)M)?(?:(-?[\d.]+)S)?$"
_FROM_ISO = f"""CASE WHEN $0 LIKE 'P%' THEN list_transform(
        [regexp_extract($0, '{_ISO_INTERVAL}', ['years', 'months', 'days', 'hours', 'minutes', 'seconds'])],
        lambda iso: to_years(coalesce(TRY_CAST(iso.years AS INTEGER), 0)) + to_months(coalesce(TRY_CAST(iso.months AS INTEGER), 0))
            + to_days(coalesce(TRY_CAST(iso.days AS INTEGER), 0)) + to_hours(coalesce(TRY_CAST(iso.hours AS BIGINT), 0))
            + to_minutes(coalesce(TRY_CAST(iso.minutes AS BIGINT), 0))
            + to_microseconds(CAST(coalesce(TRY_CAST(iso.seconds AS DECIMAL(8,6)), 0) * 1000000 AS BIGINT)))[1]
    WHEN $0 IS NOT NULL THEN {fail("an infinite interval is not supported")} END"""


def _element_type(column: Column) -> Type:
    origin, digits = column.origin, decimal_digits(column.type)
    name = _ALIASES.get(origin.base, origin.base)
    is_as_stored = bool(column.asked) or not (origin.base or origin.type_name or column.rule not in ("", "bpchar"))
    if digits and name == "money" and not is_as_stored:
        return Type("money", digits=digits, scale="declared")
    if digits:
        is_bare = name == "numeric" and origin.modifier < 0 and not is_as_stored
        is_declared = is_as_stored or column.rule or "(" in origin.declared
        return types.decimal(*digits, "trimmed" if is_bare else "declared" if is_declared else "fixed")
    if is_as_stored:
        return Type("bpchar" if column.rule == "bpchar" else _BY_ICEBERG[column.type])
    own_name = origin.type_name or origin.declared.removesuffix("[]")
    if origin.is_array == column.is_list:
        if own_name.rpartition(".")[2] == "citext":
            return Type("citext")
        # A table that was last refreshed before labels were recorded has no `type_name` either.
        if origin.labels or (origin.fixed_size and not origin.base and not origin.type_name):
            return Type("enum", labels=origin.labels, own_name=own_name.rpartition(".")[2])
        if name in NAMED and _ICEBERG.get(name, "string") == column.type:
            has_length = name in _LENGTH_OFFSETS and origin.modifier >= 0
            kind = Type(name, length=origin.modifier - _LENGTH_OFFSETS[name] if has_length else None)
            return replace(kind, scale="declared") if name == "numeric" else kind
    has_fallen_back = origin.is_array != column.is_list or name in NAMED
    return Type("other", own_name=f"{origin.declared} (copied as text)" if has_fallen_back else own_name)


def type_of(column: Column) -> Type:
    """Its type at the origin, unless it was asked to be copied as another, or a value made it fall back to text."""
    return types.array_of(_element_type(column)) if column.is_list else _element_type(column)


def _loaded(stored: Expr) -> Expr:
    if stored.type.element:
        return for_each(stored, _loaded)
    if stored.type.name == "interval":
        return filled(stored.type, _FROM_ISO, stored)
    return held_as(stored.type, stored) if stored.type.name == "int2" else stored


def warehouse_name(table: int, position: int) -> str:
    return f"t{table}_{position}"


def value_of(table: int, position: int, column: Column) -> Expr:
    kind, used = type_of(column), TableColumn(table, column.name)
    names = warehouse_name(table, position), f"t{table}.{always_quoted(column.name)}"
    stored = Expr(*names, frozenset([used]), type=kind, column=used)
    return replace(stored, warehouse=_loaded(stored).warehouse)


def column_of(name: str, kind: Type) -> Column:
    """A column of a result. It records the type, so that a table which is made from it keeps that."""
    element = TEXT if kind.name == "record" or kind.scalar.name in ("record", "unknown") else kind.scalar
    stored, modifier, size = _ICEBERG.get(element.name, "string"), -1, ""
    if element.digits:
        precision, scale = element.digits if element.scale == "declared" else (MAX_DIGITS, element.digits[1])
        stored = f"decimal({precision},{scale})"
        modifier = (precision << 16 | scale) + 4 if element.has_fixed_scale else -1
        size = f"({precision},{scale})" if element.scale == "declared" and element.name == "numeric" else ""
    elif element.length is not None and element.name in _LENGTH_OFFSETS:
        modifier, size = (
            element.length + _LENGTH_OFFSETS[element.name],
            f"({element.length})" * (element.name in types.STRINGS),
        )
    is_built_in = element.name not in ("enum", "other", "citext")
    origin = OriginColumn(
        name=name,
        number=0,
        declared=f"{element}{size}{'[]' if kind.element else ''}",
        base=element.name if is_built_in else "",
        modifier=modifier,
        is_array=bool(kind.element),
        type_name="" if is_built_in or (element.name == "enum" and not element.labels) else str(element),
        fixed_size=element.name == "enum" and not element.labels,
        labels=element.labels,
    )
    return Column(origin=origin, rule="text" if origin.fixed_size else "", type=stored, is_list=bool(kind.element))


def _stored(value: Expr, checks_infinity: bool) -> Expr:
    kind = value.type
    if kind.element:
        return for_each(value, lambda item: _stored(item, checks_infinity))
    if kind.name == "record":
        return printing.printed(value)
    if kind.name == "interval":
        return in_python(intervals.iso_text, TEXT, value)
    if kind.name == "time":
        return filled(
            kind,
            f"CASE WHEN $0 = TIME '24:00' THEN {fail('the time 24:00 is not supported in a result')} ELSE $0 END",
            value,
        )
    if kind.name in types.MOMENTS and checks_infinity:
        return finite(value)
    return value


def finite(moment: Expr) -> Expr:
    refusal = fail("an infinite date or timestamp is not supported here: it can only be compared, or cast to text")
    return typed(
        moment.type,
        paired(filled(moment.type, f"CASE WHEN isinf($0) THEN {refusal} ELSE $0 END", moment), moment, Fact.LOCAL),
    )


def stored(value: Expr, *, checks_infinity: bool) -> Sql:
    """The value as its column in a result holds it."""
    kind, origin = value.type, Sql(value.origin, value.origin, value.facts)
    if kind.scalar.is_rounded and kind.scalar.digits:
        scale = kind.scalar.digits[1]
        origin = typed(
            kind,
            t"CASE WHEN abs({value}) >= 1e{SIGNIFICANT_DIGITS - 1 - scale} THEN round({value}, {scale}) ELSE {value} END",
        )
    is_local = kind.scalar.name == "record" or (kind.element and kind.element.is_rounded)
    return paired(_stored(value, checks_infinity), origin, *([Fact.LOCAL] if is_local else []))


def assigned(value: Expr, column: Column) -> Expr:
    """The value as UPDATE and INSERT put it in this column."""
    target = type_of(column)
    if not casts.can_convert(value.type, target, casts.Where.ASSIGNMENT):
        raise failed(f"the column {column.name} is {target}, and is given {value.type}", "Add a cast.")
    value, element = casts.converted(value, target, casts.Where.ASSIGNMENT), target.scalar
    if element.name != "numeric":
        return casts.limited(value, target, where=casts.Where.ASSIGNMENT)
    if element.digits and element.scale == "declared":
        return casts.limited(value, target, element.digits)
    if not element.digits and (declared := declared_digits(column.origin)):
        return casts.limited(value, target, declared)

    def held(number: Expr) -> Expr:
        if not element.digits:
            return decimals.printed(number)
        places = element.digits[1]
        refusal = fail(f"a value does not fit the {places} decimal places of the column {quote(column.name)}: round it")
        if number.type.digits and not number.type.is_rounded and number.type.digits[1] > places:
            return filled(
                element,
                f"CASE WHEN $0 <> round($0, {places}) THEN {refusal} ELSE CAST($0 AS {element.held_as}) END",
                number,
            )
        return decimals.fitted(number, element, f"the {places} decimal places of the column {quote(column.name)}")

    return for_each(value, held) if target.element else held(value)
