"""Recognises the query of a copy, and rebuilds its predicate for the origin."""

import re
from dataclasses import dataclass

from sqlglot import exp

from carbon_ingest.errors import RefusedError, UsageError
from carbon_ingest.model.copy import Predicate, Selection
from carbon_ingest.model.names import dotted, quote
from carbon_ingest.sql import allowed
from carbon_ingest.sql.copy_trees import clauses_of, parse_tree, parts_of, to_sql
from carbon_ingest.sql.trees import ParsedSql

_CLOCK_WORDS = re.compile(r"\b(now|today|tomorrow|yesterday)\b", re.I)
_CLOCK_FUNCTIONS = ("age", "transaction_timestamp", "statement_timestamp", "clock_timestamp")
_STEADY = (
    *(exp.Column, exp.Identifier, exp.Literal, exp.Null, exp.Boolean, exp.Paren, exp.Tuple, exp.Cast, exp.DataType),
    *(exp.And, exp.Or, exp.Not, exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Is, exp.In, exp.Between),
    *(exp.NullSafeEQ, exp.NullSafeNEQ, exp.Like, exp.ILike, exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg),
    *(exp.Lower, exp.Upper, exp.Length, exp.Abs, exp.Coalesce, exp.Case, exp.If, exp.DataTypeParam),
)


@dataclass(frozen=True)
class CopyQuery:
    source: tuple[str, ...]
    selection: Selection
    unqualified: tuple[tuple[str, ...], ...] = ()
    """Tables in its subqueries that name no connection."""


def _may_be_copy(query: ParsedSql) -> bool:
    fields = query.tree["SelectStmt"]
    return (
        fields.keys() - {"limitOption", "op", "whereClause"} == {"targetList", "fromClause"}
        and "catalogname" in fields["fromClause"][0].get("RangeVar", {})
        and all("ColumnRef" in target["ResTarget"]["val"] for target in fields["targetList"])
    )


def as_copy(query: ParsedSql) -> CopyQuery | None:
    """The query as a copy, if it is plain columns of one three-part name with at most a WHERE."""
    tree = parse_tree(query.text) if _may_be_copy(query) else None
    if not isinstance(tree, exp.Select) or clauses_of(tree) - {"where"} != {"expressions", "from_"}:
        return None
    table = tree.args["from_"].this
    if not isinstance(table, exp.Table) or clauses_of(table) - {"alias"} != {"this", "db", "catalog"}:
        return None
    if not isinstance(table.this, exp.Identifier) or table.alias_column_names:
        return None
    selection = _columns(tree.expressions, table)
    if selection is None:
        return None
    unqualified = tuple(parts_of(other) for other in tree.find_all(exp.Table) if other.name and not other.catalog)
    if where := tree.args.get("where"):
        elsewhere = [other for other in where.find_all(exp.Table) if other.catalog not in ("", table.catalog)]
        if elsewhere:
            return None
        selection = selection.but(predicate=_predicate(where.this, table))
    return CopyQuery(parts_of(table), selection, unqualified)


def _columns(items: list[exp.Expr], table: exp.Table) -> Selection | None:
    if any(isinstance(item, exp.Column) and item.table not in ("", table.alias_or_name) for item in items):
        return None
    if len(items) == 1 and items[0].is_star:
        star = items[0].find(exp.Star)
        if star is None or not isinstance(items[0], exp.Star | exp.Column) or clauses_of(star) - {"except_"}:
            return None
        return Selection(excepted=tuple(column.name for column in star.args.get("except_") or ()))
    if not all(isinstance(item, exp.Column) and not item.is_star for item in items):
        return None
    names = [item.name for item in items]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise UsageError(f"The column {quote(twice)} is listed twice.")
    return Selection(columns=tuple(names))


def _predicate(condition: exp.Expr, table: exp.Table) -> Predicate:
    """The WHERE as the origin needs it. The origin knows the table only by its bare name, so references are rewritten to that."""
    allowed.check_copy_predicate(condition)
    functions = [call.name.lower() for call in condition.find_all(exp.Anonymous)]
    inner = list(condition.find_all(exp.Table))
    for other in inner:
        other.set("catalog", None)
        if table.alias and other.alias_or_name in (table.name, table.alias):
            raise RefusedError(
                f"The subquery's {dotted(*parts_of(other))} hides the table being copied.", "Give it another alias."
            )
    own = set()
    for column in condition.find_all(exp.Column):
        outermost = column.find_ancestor(exp.Select) is condition.find_ancestor(exp.Select)
        if column.table == table.alias_or_name:
            column.set("catalog", None)
            column.set("db", None)
            column.set("table", None if outermost else exp.to_identifier(table.name, quoted=True))
        if outermost:
            own.add(column.name)
    reads_clock = (
        condition.find(*allowed.CLOCK) is not None
        or any(name in _CLOCK_FUNCTIONS for name in functions)
        or any(_CLOCK_WORDS.search(value.name) for value in condition.find_all(exp.Literal))
    )
    steady = not reads_clock and all(type(node) in _STEADY for node in condition.walk())
    confined = allowed.is_confined(condition)
    return Predicate(
        sql=to_sql(condition), columns=tuple(sorted(own)), steady=steady, reads_clock=reads_clock, confined=confined
    )
