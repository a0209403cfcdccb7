"""Casts as they are written: the name of a type, with its length or precision."""

from dataclasses import replace

from carbon_ingest.compiler import casts, columns, types
from carbon_ingest.compiler.callbacks import in_python
from carbon_ingest.compiler.constants import constant
from carbon_ingest.compiler.fragments import Expr
from carbon_ingest.compiler.nodes import Fields, whole_number, words
from carbon_ingest.compiler.refusals import failed, nearest, unsupported
from carbon_ingest.compiler.scopes import Compilation
from carbon_ingest.compiler.types import NAMED, Type
from carbon_ingest.compiler.values import intervals

# The parser gives the fields of `interval day to second` as bits.
_INTERVAL_FIELDS = {
    "year": 1 << 2,
    "month": 1 << 1,
    "day": 1 << 3,
    "hour": 1 << 10,
    "minute": 1 << 11,
    "second": 1 << 12,
}
_HAVE_LENGTH = ("varchar", "bpchar", "time", *types.TIMESTAMPS)
_LONGEST = 10_485_760


def type_named(compilation: Compilation, written: Fields) -> Type:
    """One of the built-in types, or the enum of a column that the query reads."""
    *schema, name = words(written["names"])
    if name in NAMED - {"citext"} and schema not in ([], ["pg_catalog"]):
        raise unsupported(f"A cast to the type {'.'.join([*schema, name])}")
    known = (
        [columns.type_of(column).scalar for table in compilation.tables for column in table.columns]
        if name not in NAMED
        else []
    )
    enums = {kind.own_name: kind for kind in known if kind.name == "enum"}
    if name not in NAMED and name not in enums:
        raise unsupported(
            f"A cast to the type {name}",
            nearest(name, [*NAMED, *enums])
            or "Use text in its place. An enum can be named if one of the query's tables has it.",
        )
    kind = enums.get(name) or Type(name)
    return types.array_of(kind) if "arrayBounds" in written else kind


def _interval(value: Expr, target: Type, modifiers: list[int]) -> Expr:
    fields = [name for name, bit in _INTERVAL_FIELDS.items() if modifiers[0] & bit]
    if not fields:
        raise failed("the type interval cannot have that precision")
    unit = "minute to second" if fields == ["minute", "second"] else fields[-1]
    if target.element:
        raise unsupported("An array of intervals with fields or a precision")
    if value.type.name in ("unknown", *types.STRINGS) and value.is_constant and value.value is not None:
        value = constant(target, intervals.parse(value.value, unit if value.type.name == "unknown" else "second"))
    value = casts.converted(value, target)
    if fields[-1] != "second":
        return in_python(intervals.truncated, target, constant(types.TEXT, fields[-1]), value)
    return casts.limited(value, replace(target, length=modifiers[1] if modifiers[1:] else None))


def cast_as(compilation: Compilation, value: Expr, written: Fields, where: casts.Where = casts.Where.EXPLICIT) -> Expr:
    target, given = type_named(compilation, written), list(map(whole_number, written.get("typmods", ())))
    modifiers, name = [number for number in given if number is not None], target.scalar.name
    if name == "interval" and modifiers:
        return _interval(value, target, modifiers)
    value = casts.converted(value, target)
    if not given:
        return value
    if name == "numeric" and len(given) == len(modifiers) <= 2:
        precision, scale = (*modifiers, 0)[:2]
        if 1 <= precision <= 1000 and abs(scale) <= 1000:
            return casts.limited(value, target, (precision, scale))
    if (
        name in _HAVE_LENGTH
        and len(given) == len(modifiers) == 1
        and (name in types.STRINGS) <= modifiers[0] <= _LONGEST
    ):
        sized = replace(target.scalar, length=modifiers[0])
        return casts.limited(value, types.array_of(sized) if target.element else sized, where=where)
    raise failed(f"the type {target} cannot have that length or precision")
