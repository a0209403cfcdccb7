"""A consumer's read of one table, as a query."""

from collections.abc import Sequence
from dataclasses import dataclass

from carbon_ingest.compiler.columns import type_of
from carbon_ingest.compiler.nodes import Node, walk
from carbon_ingest.compiler.query import Query, Reference
from carbon_ingest.errors import UsageError
from carbon_ingest.model.names import always_quoted, literal
from carbon_ingest.model.relation import ROW_INDEX, Column
from carbon_ingest.sql.lexicon import split
from carbon_ingest.sql.trees import ParsedSql


@dataclass(frozen=True)
class Slice:
    """Which rows and columns. Rows are in the order of `by`, and come after `after`, its values as text."""

    columns: Sequence[str] | None = None
    filter: str | None = None
    by: Sequence[Column] = ()
    after: Sequence[str] = ()
    limit: int | None = None


def _condition(text: str) -> Node:
    wrapped = f"SELECT 1 WHERE\n{text}"
    try:
        split(wrapped)
        fields = ParsedSql.of(wrapped).tree["SelectStmt"]
    except UsageError:
        fields = {}
    if fields.keys() != {"targetList", "whereClause", "limitOption", "op"} or any(
        "RangeVar" in n for n in walk(fields)
    ):
        raise UsageError("A filter is one SQL condition on the table's own columns.", "For example: total > 5 AND paid")
    condition: Node = fields["whereClause"]
    return condition


def _column(name: str) -> Node:
    """A name in a tree can be of any length, which one in SQL cannot."""
    return {"ResTarget": {"val": {"ColumnRef": {"fields": [{"String": {"sval": name}}]}}}}


def _compared(column: Column) -> str:
    """An origin is sent its own types as text, and so can order them only as that."""
    return always_quoted(column.name) + "::text" * (type_of(column).name in ("enum", "citext", "other"))


def _following(by: Sequence[Column], after: Sequence[str]) -> str:
    name, value = _compared(by[0]), literal(after[0])
    return (
        f"({name} > {value} OR {name} = {value} AND {_following(by[1:], after[1:])})" if by[1:] else f"{name} > {value}"
    )


def _order(by: Sequence[Column]) -> str:
    return f"ORDER BY {', '.join(map(_compared, by))}" if by else ""


def query_of(reference: Reference, wanted: Slice, number_by: Sequence[Column] | None = None) -> Query:
    """With `number_by` the table has no ROW_INDEX of its own, and its rows are numbered in that order."""
    alias = always_quoted(reference.name[-1])
    number = f"row_number() OVER ({_order(number_by or ())}) - 1 AS {always_quoted(ROW_INDEX)}"
    source = alias if number_by is None else f"(SELECT *, {number} FROM t) AS {alias}"
    where = f"WHERE {_following(wanted.by, wanted.after)}" if wanted.after else ""
    # A snapshot streams in the order of its own numbers, and sorting would read all of it.
    order = _order(wanted.by) if wanted.by and wanted.by[0].name != ROW_INDEX else ""
    limit = "" if wanted.limit is None else f"LIMIT {wanted.limit}"
    split(text := f"SELECT * FROM {source} {where} {order} {limit}")
    fields = ParsedSql.of(text).tree["SelectStmt"]
    if wanted.columns is not None:
        fields["targetList"] = list(map(_column, wanted.columns))
    if wanted.filter is not None:
        conditions = [_condition(wanted.filter), *([fields["whereClause"]] if where else ())]
        fields["whereClause"] = {"BoolExpr": {"boolop": "AND_EXPR", "args": conditions}}
    query = Query({"SelectStmt": fields})
    query.references = [reference]
    return query
