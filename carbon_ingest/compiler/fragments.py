"""Pieces of SQL, each written for both engines at once, and what is known about them."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count
from string.templatelib import Interpolation, Template
from typing import Any

from carbon_ingest.compiler.refusals import too_deep
from carbon_ingest.compiler.types import Type, array_of
from carbon_ingest.model import names
from carbon_ingest.model.engine import FAILURE_MARK
from carbon_ingest.model.relation import Comparison

NOT_CONSTANT: Any = object()

_LONGEST = 1 << 25
_WORTH_A_NAME = 200
_variables = count()


class Fact(Enum):
    LOCAL = auto()
    """It is not sent to an origin, whose version, locale or settings could give it another meaning."""
    NEEDS_UTF8 = auto()
    """It is sent only to an origin whose encoding is UTF-8."""
    ASCII_LETTERS = auto()
    """It has COLLATE "C", under which only ASCII has letters and letter case."""
    VOLATILE = auto()
    SUBQUERY = auto()
    WINDOW = auto()
    RETURNS_SET = auto()


@dataclass(frozen=True)
class TableColumn:
    table: int
    name: str


@dataclass(frozen=True)
class Sql:
    warehouse: str
    origin: str
    """Two expressions are the same one if this is the same, so it is written even for those that are never sent."""
    facts: frozenset[Hashable] = frozenset()
    """Those of its parts too: each Fact that holds, and the columns and Python functions that it uses."""

    def each[T](self, kind: type[T]) -> list[T]:
        return [fact for fact in self.facts if isinstance(fact, kind)]


@dataclass(frozen=True, kw_only=True)
class Expr(Sql):
    """Its SQL needs no brackets around it, wherever it is put."""

    type: Type
    value: Any = field(default_factory=lambda: NOT_CONSTANT)
    column: TableColumn | None = None
    """Set if it has that column's own values."""
    parts: tuple[Expr, ...] = ()
    """The fields of ROW(...), or the elements of ARRAY[...]."""
    json_path: tuple[Expr, tuple[str | int, ...]] | None = None
    """Set if it is the part of that document at that path."""
    is_written_row: bool = False
    """Two of these are compared field by field, where a NULL leaves the answer unknown. In other rows, NULLs are equal."""
    comparisons: tuple[tuple[int, Comparison], ...] = ()
    """What must hold of a table's row for this condition to be true."""

    @property
    def is_constant(self) -> bool:
        return self.value is not NOT_CONSTANT


NOTHING = Sql("", "")


def joined(parts: Iterable[Sql], separator: str = ", ") -> Sql:
    listed = list(parts)
    warehouse, origin = separator.join(p.warehouse for p in listed), separator.join(p.origin for p in listed)
    if len(warehouse) + len(origin) > _LONGEST:
        raise too_deep()
    return Sql(warehouse, origin, frozenset[Hashable]().union(*(part.facts for part in listed)))


def sql(template: Template) -> Sql:
    """Fills in fragments, lists of them, and plain text. That text is always our own, and never a user's."""

    def piece(part: str | Interpolation[Any]) -> Sql:
        value = part if isinstance(part, str) else part.value
        if isinstance(value, list | tuple):
            return joined(value)
        return value if isinstance(value, Sql) else Sql(str(value), str(value))

    return joined(map(piece, template), "")


def typed(kind: Type, text: Sql | Template, *facts: Hashable) -> Expr:
    made = text if isinstance(text, Sql) else sql(text)
    return Expr(made.warehouse, made.origin, made.facts.union(facts), type=kind)


def paired(warehouse: Sql | Template, origin: Sql | Template, *facts: Hashable) -> Sql:
    """For what the engines spell differently. Whether it may be sent depends on the origin's spelling alone."""
    here, there = (text if isinstance(text, Sql) else sql(text) for text in (warehouse, origin))
    return Sql(here.warehouse, there.origin, there.facts.union(here.facts - {Fact.LOCAL, Fact.NEEDS_UTF8}, facts))


def held_as(kind: Type, value: Sql) -> Expr:
    """A cast in DuckDB alone."""
    return typed(kind, paired(t"CAST({value} AS {kind.held_as})", value))


def fail(cause: str) -> str:
    """DuckDB's SQL for ending the query with this message: a cast that cannot succeed.

    Its own error() is volatile, which stops the optimizer from moving filters and can turn a join into a cross product.
    """
    return f"(CASE WHEN CAST({names.literal(FAILURE_MARK + cause)} AS BOOLEAN) THEN NULL END)"


def _variable() -> str:
    return f"v{next(_variables)}"


def reusing(values: Sequence[Expr], build: Callable[..., Expr], repeated: Iterable[int] | None = None) -> Expr:
    """Lets `build` use values more than once. A long one is computed once and named, so that nesting cannot multiply it."""
    costly = {
        index
        for index in (range(len(values)) if repeated is None else repeated)
        if len(values[index].warehouse) > _WORTH_A_NAME or Fact.VOLATILE in values[index].facts
        if not values[index].is_constant
    }
    return naming(values, costly, build) if costly else build(*values)


def naming(values: Sequence[Expr], chosen: set[int], build: Callable[..., Expr]) -> Expr:
    """Computes the chosen values once, for `build` to use by name."""
    # DuckDB allows no subquery or window function inside a lambda.
    chosen = chosen | {index for index, value in enumerate(values) if value.facts & {Fact.SUBQUERY, Fact.WINDOW}}
    name = _variable()
    body = build(
        *(
            Expr(
                f"{name}.v{index}",
                value.origin,
                value.facts - {Fact.SUBQUERY, Fact.WINDOW, Fact.VOLATILE},
                type=value.type,
            )
            if index in chosen
            else value
            for index, value in enumerate(values)
        )
    )
    members = [sql(t"v{index} := {values[index]}") for index in sorted(chosen)]
    return typed(body.type, paired(t"list_transform([struct_pack({members})], lambda {name}: {body})[1]", body))


def outside_lambdas(values: Sequence[Expr], build: Callable[..., Expr]) -> Expr:
    """Lets `build` use values inside a lambda."""
    chosen = {index for index, value in enumerate(values) if value.facts & {Fact.SUBQUERY, Fact.WINDOW, Fact.VOLATILE}}
    return naming(values, chosen, build) if chosen else reusing(values, build)


def filled(kind: Type, template: str, *values: Expr) -> Expr:
    """DuckDB's SQL from a template, in which $0 is the first value."""
    pieces = re.split(r"\$(\d)", f"({template})")
    used = [int(piece) for piece in pieces[1::2]]

    def build(*named: Expr) -> Expr:
        parts = [named[int(piece)] if index % 2 else Sql(piece, piece) for index, piece in enumerate(pieces)]
        return typed(kind, joined(parts, ""), Fact.LOCAL)

    if "lambda" in template:
        return outside_lambdas(values, build)
    return reusing(values, build, {index for index in used if used.count(index) > 1})


def for_each(array: Expr, build: Callable[[Expr], Expr]) -> Expr:
    """The array of what `build` makes of each element."""
    name = _variable()
    element = Expr(name, "element", type=array.type.scalar)
    body = build(element)
    kind = Type("array", body.type) if body.type.element else array_of(body.type)
    if body.warehouse == name:
        return typed(kind, array)
    return typed(kind, paired(t"list_transform({array}, lambda {name}: {body})", t"each({array}, {body})", Fact.LOCAL))


def record(fields: Sequence[tuple[str, Expr]], *, is_written: bool = False) -> Expr:
    values = tuple(value for _, value in fields)
    members = [sql(t"f{index} := {value}") for index, value in enumerate(values)]
    made = paired(t"struct_pack({members})", t"ROW({values})", Fact.LOCAL)
    kind = Type("record", fields=tuple((name, value.type) for name, value in fields))
    return Expr(made.warehouse, made.origin, made.facts, type=kind, parts=values, is_written_row=is_written)


def fields_of(row: Expr) -> Sequence[Expr]:
    return row.parts or [
        filled(kind, f"struct_extract($0, 'f{index}')", row) for index, (_, kind) in enumerate(row.type.fields)
    ]
