"""Equality and order. Where DuckDB's own differ from a type's, values are compared by a key that has the right ones."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from carbon_ingest.compiler import casts, common_types, types
from carbon_ingest.compiler.callbacks import MICROS_OF, MONTHS_OF, in_python
from carbon_ingest.compiler.constants import PRINTERS, constant
from carbon_ingest.compiler.fragments import (
    Expr,
    Fact,
    fail,
    fields_of,
    filled,
    for_each,
    joined,
    paired,
    record,
    reusing,
    typed,
)
from carbon_ingest.compiler.refusals import failed, too_deep, unsupported
from carbon_ingest.compiler.types import BOOL, INT4, STRINGS, TEXT, Type
from carbon_ingest.compiler.values import jsons, networks, numerics
from carbon_ingest.compiler.values.calendar import DAY
from carbon_ingest.compiler.values.ranges import RANGE_TYPES
from carbon_ingest.model.relation import Comparison

OPERATORS = ("=", "<>", "<", "<=", ">", ">=")
NOT_DISTINCT = "IS NOT DISTINCT FROM"

# BETWEEN and the like repeat an operand, so nesting them doubles the SQL each time.
_LONGEST_OPERAND = 50_000
_FLIPPED = {"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_PYTHON_KEYS = {
    "jsonb": jsons.sort_key,
    **dict.fromkeys(types.NETWORKS, networks.sort_key),
    **{name: kind.sort_key for name, kind in RANGE_TYPES.items()},
}
_INTERVAL_KEY = f"CAST({MONTHS_OF} * 30 + day($0) AS HUGEINT) * {DAY} + {MICROS_OF}"
_PRUNED = (*types.INTEGER_BITS, "numeric", "text", "varchar", *types.MOMENTS)


def _warehouse_key(value: Expr, is_ordered: bool) -> Expr:
    kind = value.type
    if kind.element:
        return for_each(value, lambda item: _warehouse_key(item, is_ordered))
    if kind.name == "record":
        keys = record([("", _warehouse_key(casts.known(field), is_ordered)) for field in fields_of(value)])
        return keys if value.parts else filled(keys.type, "CASE WHEN $0 IS NOT NULL THEN $1 END", value, keys)
    if kind.name == "json":
        raise failed("the type json cannot be compared, sorted or grouped", "Cast it to jsonb.")
    if kind.name == "other":
        raise unsupported(f"Comparing, sorting or grouping values of the type {kind}", "Cast them to text.")
    if kind.name == "enum" and is_ordered:
        return _position(value)
    if kind.name == "bpchar" and (is_ordered or kind.length is None):
        return filled(TEXT, "rtrim($0, ' ')", value)
    if kind.name in ("citext", "interval"):
        return filled(TEXT, "lower($0)" if kind.name == "citext" else _INTERVAL_KEY, value)
    if kind.name == "jsonb" and not is_ordered:
        template = r"CASE WHEN regexp_matches($0, '\.\d*0\b') THEN $1 ELSE $0 END"
        return reusing(
            [value], lambda text: filled(TEXT, template, text, in_python(jsons.without_trailing_zeros, TEXT, text))
        )
    function = numerics.sort_key if kind.is_long_numeric else _PYTHON_KEYS.get(kind.name)
    return in_python(function, TEXT, value) if function else value


def _position(label: Expr) -> Expr:
    if not label.type.labels:
        raise unsupported(
            f"The order of the enum {label.type}, whose labels this table has not recorded,", "Run REFRESH TABLE first."
        )
    labels = constant(types.array_of(TEXT), list(label.type.labels))
    gone = fail(f"a value of the enum {label.type} is no longer one of its labels")
    position = filled(INT4, f"CASE WHEN $1 IS NOT NULL THEN coalesce(list_position($0, $1), {gone}) END", labels, label)
    return typed(INT4, paired(position, t"pg_catalog.array_position({labels}, {label})"))


def key_of(value: Expr, *, is_ordered: bool) -> Expr:
    """What stands for the value in an equality or, if `is_ordered`, in any comparison."""
    value = casts.known(value)
    key, name = _warehouse_key(value, is_ordered), value.type.scalar.name
    # An origin could have operators of its own for an array or a range, which would outrank the built-in ones.
    if name in ("citext", "record", *RANGE_TYPES) or value.type.element or (is_ordered and name == "jsonb"):
        origin = typed(key.type, value, Fact.LOCAL)
    elif is_ordered and name in STRINGS:
        # Only where order matters, so that the origin's indexes still serve equality.
        origin = typed(key.type, t'({value} COLLATE "C")', Fact.NEEDS_UTF8)
    else:
        origin = key if name == "enum" else value
    return typed(key.type, paired(key, origin))


def uncollated(made: Expr, kind: Type) -> Expr:
    """A result of ordered keys would keep their collation at an origin, where it would clash with a column's."""
    return typed(made.type, paired(made, t'({made} COLLATE "default")')) if kind.scalar.name in STRINGS else made


def is_own_key(value: Expr) -> bool:
    """Whether DuckDB tells equal values of this type as PostgreSQL does."""
    return key_of(value, is_ordered=False).warehouse == casts.known(value).warehouse


def _compared_as(values: Sequence[Expr], operator: str) -> Type:
    kinds = [value.type for value in values if value.type.name != "unknown"]
    names = {kind.name for kind in kinds}
    if names <= set(STRINGS):
        return Type("citext" if names == {"citext"} else "bpchar" if names - {"varchar"} == {"bpchar"} else "text")
    if "float4" in names and len(names) > 1 and names <= set(types.NUMBERS):
        return types.FLOAT8
    if names == {"cidr"}:
        return Type("inet")
    if names == {"time", "interval"}:
        return types.INTERVAL
    if names == {"array"} and not all(kind.is_same(kinds[0]) for kind in kinds):
        raise failed(f"there is no operator {kinds[0]} {operator} {kinds[-1]}", "Cast one of them.")
    return common_types.common_type(kinds, f"the operator {operator}")


def _cheaper(values: list[Expr], given: Sequence[Expr], is_ordered: bool) -> list[Expr]:
    """Changes the constants to suit the first value, where that saves changing it in every row."""
    first, rest = values[0], values[1:]
    if not all(value.is_constant and value.value is not None for value in rest):
        return values
    if given[0].type.name == "date" and first.type.name in types.TIMESTAMPS and not any(v.value % DAY for v in rest):
        return [given[0], *(constant(types.DATE, value.value // DAY) for value in rest)]
    if first.type.name == "bpchar" and first.type.length and not is_ordered:
        return [first, *(constant(first.type, value.value.rstrip(" ").ljust(first.type.length)) for value in rest)]
    return values


def comparable(given: Sequence[Expr], operator: str, *, is_exact: bool) -> list[Expr]:
    """The values as the one type in which they are compared."""
    kind = _compared_as(given, operator)
    values = [casts.converted(value, kind, casts.Where.IMPLICIT) for value in given]
    values = common_types.held_alike(
        _cheaper(values, given, operator not in ("=", "<>", NOT_DISTINCT)), is_exact=is_exact
    )
    # An origin compares two widths of integer as they are, and a cast would keep it from using an index.
    return [
        replace(value, origin=before.origin) if {before.type.name, kind.name} <= types.INTEGER_BITS.keys() else value
        for value, before in zip(values, given, strict=True)
    ]


def all_of(conditions: Sequence[Expr]) -> Expr:
    made = typed(BOOL, t"({joined(conditions, ' AND ')})")
    return replace(made, comparisons=tuple(found for condition in conditions for found in condition.comparisons))


def any_of(conditions: Sequence[Expr]) -> Expr:
    return typed(BOOL, t"({joined(conditions, ' OR ')})")


def _compare_rows(operator: str, left: Expr, right: Expr, is_exact: bool) -> Expr:
    if len(left.parts) != len(right.parts):
        raise failed("rows with different numbers of fields cannot be compared")
    pairs = [(replace(a, is_written_row=False), b) for a, b in zip(left.parts, right.parts, strict=True)]
    if operator in ("=", "<>", NOT_DISTINCT):
        return (any_of if operator == "<>" else all_of)([compare(operator, *pair, is_exact=is_exact) for pair in pairs])
    # The first pair that is unequal decides. If one before it has a NULL, nothing does.
    made = compare(operator, *pairs[-1], is_exact=is_exact)
    for pair in reversed(pairs[:-1]):
        is_equal, decides = (compare(name, *pair, is_exact=is_exact) for name in ("=", operator))
        made = typed(BOOL, t"(CASE WHEN {is_equal} THEN {made} ELSE {decides} END)")
    return made


def _compare_long_numerics(operator: str, left: Expr, right: Expr) -> Expr:
    """Numbers whose nearest doubles differ are in the order of those, which spares most rows their keys."""
    first, second = "TRY_CAST($0 AS DOUBLE)", "TRY_CAST($1 AS DOUBLE)"
    template = f"CASE WHEN {first} <> {second} THEN {first} {operator} {second} ELSE $2 {operator} $3 END"
    return filled(BOOL, template, left, right, *(key_of(side, is_ordered=True) for side in (left, right)))


def compare(operator: str, left: Expr, right: Expr, *, is_exact: bool) -> Expr:
    if any(
        len(side.warehouse) > _LONGEST_OPERAND and not side.is_constant
        for side in (left, right)
        if Fact.SUBQUERY not in side.facts
    ):
        raise too_deep()
    if left.is_written_row and right.is_written_row:
        return _compare_rows(operator, left, right, is_exact)
    left, right = comparable([left, right], operator, is_exact=is_exact)
    first, second = (key_of(side, is_ordered=operator not in ("=", "<>", NOT_DISTINCT)) for side in (left, right))
    made = typed(BOOL, t"({first} {operator} {second})")
    if left.type.is_long_numeric:
        return typed(BOOL, paired(reusing([left, right], partial(_compare_long_numerics, operator)), made))
    if operator in _FLIPPED and left.is_constant:
        operator, left, right = _FLIPPED[operator], right, left
    if not (operator in _FLIPPED and left.column and right.is_constant and right.value is not None):
        return made
    if left.type.name not in _PRUNED or left.type.is_long_numeric:
        return made
    text = PRINTERS.get(right.type.name.removesuffix("tz"), str)(right.value)
    return replace(
        made, comparisons=((left.column.table, Comparison(column=left.column.name, operator=operator, value=text)),)
    )


def as_left_operand(value: Expr, other: Expr) -> Expr:
    """The value as PostgreSQL's = would take it. That has a version for each pair of integers, of floats and of moments."""
    names = {value.type.name, other.type.name}
    if any(names <= set(family) for family in (types.INTEGER_BITS, types.FLOAT_BITS, types.MOMENTS)):
        return value
    return value if value.type.name == "float4" else casts.converted(value, _compared_as([value, other], "="))
