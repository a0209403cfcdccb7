"""Gives one type to values that share a column or a result, and holds them all in the same way."""

from collections.abc import Sequence
from dataclasses import replace

from carbon_ingest.compiler import decimals, types
from carbon_ingest.compiler.casts import FAMILIES, Where, can_convert, converted
from carbon_ingest.compiler.constants import constant_as
from carbon_ingest.compiler.fragments import (
    Expr,
    fields_of,
    for_each,
    paired,
    record,
    typed,
)
from carbon_ingest.compiler.refusals import failed, unsupported
from carbon_ingest.compiler.types import (
    NUMERIC,
    TEXT,
    Type,
)
from carbon_ingest.model.relation import MAX_DIGITS

PREFERRED = ("text", "float8", "timestamptz", "inet", "interval", "bool")


def family_of(kind: Type) -> object:
    return next((family for family in FAMILIES if kind.name in family), kind.name)


def common_type(kinds: Sequence[Type], construct: str) -> Type:
    """The type that PostgreSQL chooses for values that share a column or a result, as in CASE and UNION."""
    known = [kind for kind in kinds if kind.name != "unknown"]
    chosen = known[0] if known else TEXT
    for kind in known:
        if chosen.scalar.name not in PREFERRED and can_convert(chosen, kind) and not can_convert(kind, chosen):
            chosen = kind
    for kind in known:
        if family_of(kind) != family_of(chosen) or not can_convert(kind, chosen):
            raise failed(f"{construct} cannot match the types {chosen} and {kind}", "Cast one of them.")
    return chosen.plain


def _holding_type(kinds: Sequence[Type]) -> Type:
    first = kinds[0]
    if first.element:
        return types.array_of(_holding_type([kind.scalar for kind in kinds]))
    if first.name == "numeric":
        return decimals.common_type(kinds)
    if first.name == "enum":
        longest = max(kinds, key=lambda kind: len(kind.labels))
        if any([label for label in longest.labels if label in kind.labels] != list(kind.labels) for kind in kinds):
            raise unsupported(
                f"Mixing enums called {first} whose labels differ", "Refresh the tables, or cast to text."
            )
        return longest
    if len({kind.held_as for kind in kinds}) > 1:
        raise unsupported(f"Mixing values of the type {first} that are held differently", "Cast them.")
    return first if len(set(kinds)) == 1 else first.plain


def shared_type(values: Sequence[Expr], *, is_exact: bool) -> Type:
    """How values of one type can all be held. In an exact query, numerics that differ are held as text."""
    kinds = [value.type for value in values if value.value is not None] or [values[0].type]
    kind = _holding_type(kinds)
    digits = kind.scalar.digits if kind.scalar.name == "numeric" else None
    if is_exact and digits and len(set(kinds)) > 1 and (kind.scalar.scale == "varying" or digits[0] == MAX_DIGITS):
        long = replace(NUMERIC, is_rounded=kind.scalar.is_rounded)
        return types.array_of(long) if kind.element else long
    return kind


def held_like(value: Expr, kind: Type) -> Expr:
    if value.type == kind:
        return value
    if value.is_constant:
        return constant_as(kind, value.value)
    if kind.element:
        return typed(kind, paired(for_each(value, lambda item: held_like(item, kind.scalar)), value))
    return decimals.widened(value, kind) if kind.name == "numeric" else replace(value, type=kind)


def held_alike(values: Sequence[Expr], *, is_exact: bool) -> list[Expr]:
    """Values of one type, all held in the same way."""
    if values[0].type.name == "record" and all(value.parts for value in values):
        if len({len(value.parts) for value in values}) > 1:
            raise failed("rows have different numbers of fields")
        columns = [unified(column, "ROW", is_exact=is_exact) for column in zip(*map(fields_of, values), strict=True)]
        names = [name for name, _ in values[0].type.fields]
        return [record(list(zip(names, row, strict=True))) for row in zip(*columns, strict=True)]
    kind = shared_type(values, is_exact=is_exact)
    return [held_like(value, kind) for value in values]


def unified(values: Sequence[Expr], construct: str, *, is_exact: bool) -> list[Expr]:
    kind = common_type([value.type for value in values], construct)
    return held_alike([converted(value, kind, Where.IMPLICIT) for value in values], is_exact=is_exact)
