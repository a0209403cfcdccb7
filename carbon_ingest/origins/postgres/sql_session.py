"""Runs a user's query at the origin. Its tables' columns have the types that the query compiler takes them to have."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
from psycopg import sql

from carbon_ingest.model.copy import Predicate
from carbon_ingest.model.relation import DELETED_AT, Column, OriginColumn, SourceTable
from carbon_ingest.origins.interface import SqlSession
from carbon_ingest.origins.postgres import identity, inspect, rewrites, streamed, types
from carbon_ingest.origins.postgres.connection import OriginConnection, joined
from carbon_ingest.origins.postgres.decode import Decoder
from carbon_ingest.origins.postgres.numerics import measure_numerics
from carbon_ingest.origins.postgres.relation import Relation, as_relation
from carbon_ingest.origins.postgres.scan import Scan
from carbon_ingest.origins.reads import ReadRequest

# Copies turn off parallel workers and JIT for their small statements. A query gets the origin's defaults back.
PLAN_FREELY = sql.SQL("SET LOCAL max_parallel_workers_per_gather TO DEFAULT; SET LOCAL jit TO DEFAULT")

_RULES = {rule.type: name for name, rule in types.RULES.items() if name == rule.cast and name not in ("int2", "oid")}
# These are copied as text, but keep their own meaning in a query.
_UNDERSTOOD = (
    "numeric",
    "interval",
    "json",
    "jsonb",
    "inet",
    "cidr",
    *(f"{name}range" for name in ("int4", "int8", "num", "date", "ts", "tstz")),
)
_PRESENTED = {"numeric": "{}", "money": "{}::numeric", "oid": "{}::int8", "unchecked text": "{}::text"}


class PostgresSqlSession(SqlSession):
    def __init__(self, connection: OriginConnection, batch_bytes: int) -> None:
        self._connection, self._batch_bytes = connection, batch_bytes
        self._collation: int | None = None
        """The one collation, besides the database's, that columns may keep. Two could not be compared with each other."""

    def describe(self, schema: str, name: str) -> Relation:
        return identity.identified(self._connection, inspect.describe(self._connection, schema, name))

    def table_sql(self, table: SourceTable, columns: Sequence[Column], predicate: Predicate | None) -> str:
        relation = as_relation(table)
        own = {
            column.name: relation.collations[column.name] for column in columns if column.name in relation.collations
        }
        self._collation = self._collation or next(iter(own.values()), None)
        return _table_sql(relation, columns, predicate, {name for name in own if own[name] != self._collation})

    def rows(self, query: str, table: SourceTable, columns: Sequence[Column]) -> Iterator[pa.Table]:
        yield from _rows(self._connection, query, columns, self._batch_bytes)
        rewrites.check_locked(self._connection, as_relation(table))

    def measure_types(self, request: ReadRequest) -> dict[str, Column]:
        return measure_numerics(self._connection, Scan.of(request), self._batch_bytes)


def _table_sql(relation: Relation, columns: Sequence[Column], predicate: Predicate | None, uncollated: set[str]) -> str:
    """A subquery that PostgreSQL flattens away. A type that is the origin's own, such as an enum, is text in it."""
    values = []
    for column in columns:
        if column == DELETED_AT:
            values.append(sql.SQL("NULL::timestamptz AS {}").format(sql.Identifier(column.name)))
            continue
        name, template = sql.Identifier(column.name), _PRESENTED.get(column.rule)
        if column.origin.base in _UNDERSTOOD and not column.asked and column.origin.is_array == column.is_list:
            template = "{}::" + column.origin.base
        value = (
            sql.SQL(template + ("[]" if (column.is_list and "::" in template) else "")).format(name)
            if template
            else types.value_sql(column)
        )
        is_reset = column.type == "string" and (column.origin.loosely_equal or column.name in uncollated)
        collation = sql.SQL(' COLLATE "default"' if is_reset else "")
        values.append(sql.SQL("({}){} AS {}").format(value, collation, name))
    return Scan(relation, (), predicate, guards_name=False).select(joined(values)).as_string()


def _as_sent(index: int, column: Column) -> Column:
    """Describes a result column for the decoder. Strings are printed and not cast, which keeps the padding of a char(n)."""
    origin = OriginColumn(
        name=f"column {index + 1}",
        number=index,
        declared=column.full_type,
        base="",
        modifier=0,
        casts_to_text=column.type == "string",
    )
    rule, policy = _RULES.get(column.type, "numeric"), "fail" if column.policy == "text" else column.policy
    return Column(origin=origin, rule=rule, type=column.type, is_list=column.is_list, policy=policy)


def _rows(connection: OriginConnection, query: str, columns: Sequence[Column], batch_bytes: int) -> Iterator[pa.Table]:
    """The query's result, as these columns."""
    sent = [_as_sent(index, column) for index, column in enumerate(columns)]
    names = joined([sql.Identifier(column.name) for column in sent])
    outer = sql.SQL("SELECT {} FROM ({}) AS result ({})").format(
        joined([types.value_sql(column) for column in sent]), sql.SQL(query), names
    )
    named = [
        as_sent.but(origin=as_sent.origin.but(name=column.name)) for as_sent, column in zip(sent, columns, strict=True)
    ]
    decoder = Decoder(named, (), "Filter that row out, or cast the column to text.")
    for raws in streamed.fetch(connection, outer, [types.wire_width(column) for column in sent], batch_bytes):
        yield decoder.table(raws, None)
