"""One call of an aggregate or a window function, through which its entry builds it from DuckDB's own."""

from collections.abc import Callable
from dataclasses import dataclass

from carbon_ingest.compiler.comparisons import is_own_key, key_of
from carbon_ingest.compiler.fragments import (
    NOTHING,
    Expr,
    Sql,
    filled,
    held_as,
    outside_lambdas,
    sql,
)
from carbon_ingest.compiler.refusals import unsupported
from carbon_ingest.compiler.types import (
    INT8,
    Type,
    array_of,
)


@dataclass(frozen=True)
class Aggregation:
    """One call, with all that is written around its arguments."""

    finish: Callable[[Type, Sql], Expr]
    """Adds the call's FILTER and OVER to one of DuckDB's functions, and gives the value of that."""
    is_distinct: bool = False
    order: Sql = NOTHING
    is_descending: bool = False
    """Of the one expression in WITHIN GROUP."""
    is_exact: bool = False

    def of(self, name: str, kind: Type, *values: Expr) -> Expr:
        if self.is_distinct and not all(map(is_own_key, values)):
            raise unsupported(
                f"DISTINCT in this aggregate of the type {values[0].type}", "Use SELECT DISTINCT in a subquery."
            )
        return self.finish(kind, sql(t"{name}({'DISTINCT ' * self.is_distinct}{values})"))

    @property
    def of_all(self) -> Aggregation:
        """For an aggregate that has to see every row."""
        if self.is_distinct:
            raise unsupported("DISTINCT in this aggregate", "Use SELECT DISTINCT in a subquery.")
        return self

    def listed(self, value: Expr) -> Expr:
        """The values in the call's order. Distinct ones are sorted if it has none, as PostgreSQL gives them."""
        kind, order = array_of(value.type), self.order
        if self.is_distinct and not order.warehouse:
            order = sql(t" ORDER BY {key_of(value, is_ordered=True)} NULLS LAST")
        values = self.finish(kind, sql(t"list({value}{order})"))
        if not self.is_distinct:
            return values
        first_of_each = "list_filter($0, lambda item, place: place = 1 OR $1[place] IS DISTINCT FROM $1[place - 1])"
        return outside_lambdas(
            [values], lambda items: filled(kind, first_of_each, items, key_of(items, is_ordered=False))
        )


def plain(name: str, kind: Type | None = None) -> Callable[..., Expr]:
    def build(call: Aggregation, *values: Expr) -> Expr:
        return held_as(kind or values[0].type, call.of(name, kind or values[0].type, *values))

    return build


def count_of(call: Aggregation, value: Expr | None = None) -> Expr:
    if value is None:
        return call.finish(INT8, sql(t"count(*)"))
    return call.finish(
        INT8, sql(t"count(DISTINCT {key_of(value, is_ordered=False)})" if call.is_distinct else t"count({value})")
    )
