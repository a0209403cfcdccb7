"""A user's query: first the tables that it names and then, once their columns are known, the SQL for each engine."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from carbon_ingest.compiler import casts, changes, columns, expressions, queries, selects
from carbon_ingest.compiler.decimals import NeedsExactScale
from carbon_ingest.compiler.fragments import Fact, Sql, TableColumn, sql
from carbon_ingest.compiler.nodes import Fields, Node, is_star, opened, table_name, walk, words
from carbon_ingest.compiler.refusals import too_deep, unsupported
from carbon_ingest.compiler.scopes import Compilation, Scope, Table, outputs
from carbon_ingest.compiler.values import moments
from carbon_ingest.errors import CarbonError
from carbon_ingest.model.engine import PythonFunction
from carbon_ingest.model.names import always_quoted
from carbon_ingest.model.relation import Column, Comparison


@dataclass(frozen=True)
class Reference:
    """One mention of a table."""

    name: tuple[str, ...]
    version: int | str | datetime | None = None
    """A snapshot's id, a tag or a time."""
    item_id: str | None = None
    """If set, the name must still belong to this item."""
    at_origin: bool = False
    """A copy, to be read at its origin whatever its route."""
    numbered: bool = False
    """It has the column ROW_INDEX."""


def _tables(tree: Any) -> Iterator[Fields]:
    """Each name in a FROM that is not that of a CTE."""
    waiting = [(tree, frozenset[str]())]
    while waiting:
        part, ctes = waiting.pop()
        if isinstance(part, list):
            waiting += [(inner, ctes) for inner in part]
        elif isinstance(part, dict) and "RangeVar" in part:
            if "schemaname" in part["RangeVar"] or part["RangeVar"]["relname"] not in ctes:
                yield part["RangeVar"]
        elif isinstance(part, dict):
            written = part.get("withClause", {})
            names = [node["CommonTableExpr"]["ctename"] for node in written.get("ctes", ())]
            for index, node in enumerate(written.get("ctes", ())):
                waiting.append((node, ctes.union(names if "recursive" in written else names[:index])))
            waiting += [(inner, ctes.union(names)) for name, inner in part.items() if name != "withClause"]


class Query:
    """A query, or a MERGE, UPDATE or DELETE."""

    def __init__(self, statement: Node) -> None:
        self.statement, (kind, fields) = statement, opened(statement)
        self.verb = kind.removesuffix("Stmt").upper()
        self.target = None if self.verb == "SELECT" else 0
        """The reference whose rows a MERGE, UPDATE or DELETE changes."""
        tables = sorted(_tables(statement), key=lambda table: table["location"])
        tables = tables if self.target is None else [fields["relation"], *tables]
        self.references = [Reference(table_name(table), table.get("version")) for table in tables]
        self.table_at = {table["location"]: index for index, table in enumerate(tables)}
        self.now = moments.now()

    def bare_columns(self, names: Sequence[str]) -> list[str] | None:
        """The selected columns, if the query only selects plain columns of one table. `names` are all of that table's."""
        fields = self.statement.get("SelectStmt", {})
        if fields.keys() - {"limitOption", "op"} != {"targetList", "fromClause"} or len(fields["fromClause"]) > 1:
            return None
        table, targets = (
            fields["fromClause"][0].get("RangeVar", {}),
            [node["ResTarget"] for node in fields["targetList"]],
        )
        if "inh" not in table or "colnames" in table.get("alias", {}) or any("name" in target for target in targets):
            return None
        references = [target["val"].get("ColumnRef", {}) for target in targets]
        if any(len(reference.get("fields", ())) != 1 or "except" in reference for reference in references):
            return None
        if any(is_star(target["val"]) for target in targets):
            return list(names) if len(targets) == 1 else None
        selected = [words(reference["fields"])[0] for reference in references]
        return selected if len(set(selected) & set(names)) == len(selected) else None


class BoundQuery:
    """A query whose every name, type and function is known to be right.

    `is_exact` holds numerics as text wherever a DECIMAL might not have room for them, which is slow.
    """

    def __init__(self, query: Query, tables: Sequence[Table], *, is_exact: bool = False) -> None:
        self.tables, self.takes_values = tables, True
        try:
            try:
                self._compile(query, is_exact)
            except NeedsExactScale:
                self._compile(query, True)
        except NeedsExactScale:
            raise unsupported("The text of this numeric, whose scale varies,", "Round it first.") from None
        except RecursionError:
            raise too_deep() from None
        except CarbonError as error:
            # No row has been read, so it can quote only the query.
            error.may_show_detail = True
            raise

    def _compile(self, query: Query, is_exact: bool) -> None:
        has_infinity = any("infinity" in str(node.get("sval", "")).lower() for node in walk(query.statement))
        self._compilation = Compilation(
            self.tables, query.table_at, query.now, is_exact, has_infinity, expressions.bind, queries.query
        )
        scope = Scope(self._compilation)
        if query.target is None:
            relation = scope.subquery(query.statement)
        else:
            change = changes.change(scope, query.statement)
            relation, self.takes_values = change.relation, change.takes_values
        source, listed = outputs(self._compilation, relation)
        values = [casts.known(value) for _, value in listed]
        stored = [columns.stored(value, checks_infinity=has_infinity) for value in values]
        self._sql = sql(t"SELECT {selects.select_list(stored)} FROM {source}")
        self.result = [columns.column_of(name, value.type) for (name, _), value in zip(listed, values, strict=True)]
        self.unmeasured = {
            index: value.type.scalar.is_rounded
            for index, value in enumerate(values)
            if value.type.scalar.is_long_numeric and value.type.scalar.scale != "declared" and query.target is None
        }
        """The numerics of the result that are text until their digits are counted, and whether each may be rounded."""
        self.passed_through = [(value.column.table, value.column.name) if value.column else None for value in values]
        """For each column of the result, the table and column that it is, if it is one unchanged."""

    @property
    def warehouse_sql(self) -> str:
        return self._sql.warehouse

    @property
    def functions(self) -> list[PythonFunction]:
        return self._sql.each(PythonFunction)

    def is_portable(self, *, is_utf8: bool = True) -> bool:
        """Whether an origin would give the same answer as the warehouse."""
        return _can_be_sent(self._sql, is_utf8)

    def origin_sql(self, sources: Mapping[int, str]) -> str:
        """The whole query, with each table replaced by the subquery that presents it."""
        return re.sub("\0([0-9]+)\0", lambda mark: sources[int(mark[1])], self._sql.origin)

    def columns(self, index: int) -> dict[str, Column]:
        """The columns of this table that the query uses, by their names in DuckDB. A stream needs at least one."""
        listed = {columns.warehouse_name(index, at): column for at, column in enumerate(self.tables[index].columns)}
        used = {name: column for name, column in listed.items() if TableColumn(index, column.name) in self._sql.facts}
        return used or dict(
            [min(listed.items(), key=lambda named: named[1].full_type not in ("int", "long", "boolean"))]
        )

    def table_sql(self, index: int, source: str, *, filtered: bool = True, is_utf8: bool = True) -> str:
        """The part of the query that an origin can do for one table: its columns, its own conditions, and perhaps the limit."""
        conditions = self._compilation.conditions.get(index, [])
        sent = [condition for condition in conditions if filtered and _can_be_sent(condition, is_utf8)]
        limit = self._compilation.limits.get(index) if sent == conditions else None
        names = ", ".join(always_quoted(column.name) for column in self.columns(index).values())
        where = selects.clause("WHERE", sent, " AND ").origin
        return f"SELECT {names} FROM ({source}) AS t{index}{where}{'' if limit is None else f' LIMIT {limit}'}"

    def comparisons(self, index: int) -> list[Comparison]:
        """Conditions on one table's columns that are plain enough to rule out whole files."""
        conditions = self._compilation.conditions.get(index, [])
        return [found for condition in conditions for table, found in condition.comparisons if table == index]


def _can_be_sent(text: Sql, is_utf8: bool) -> bool:
    return Fact.LOCAL not in text.facts and (is_utf8 or Fact.NEEDS_UTF8 not in text.facts)
