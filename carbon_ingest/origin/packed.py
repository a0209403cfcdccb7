"""The fast transport: the origin joins each column of a few pages into one value.

NULLs travel as a marker, and values of varying width are joined by a separator. Data can imitate either, and values
too large to hold many of at once are sent as the marker too. Each makes the counts disagree, and then the same pages
are streamed instead.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
from psycopg import sql

from carbon_ingest.model.relation import Column
from carbon_ingest.origin import wire
from carbon_ingest.origin.connect import Link, joined
from carbon_ingest.origin.types import RULES, value_sql, wire_width

LARGE_VALUE = 4096

_MAX_LESSONS = 3
_NULL_FIXED = bytes(range(0x81, 0x91))
_NULL = b"\x02"
_TEXT_SEPARATOR = b"\x01"
_BINARY_SEPARATOR = b"\xf7\x93\xb5\xd1\x8e\xa9"


def _separator(column: Column) -> bytes:
    return _BINARY_SEPARATOR if column.is_list or column.type == "binary" else _TEXT_SEPARATOR


def _is_small(column: Column) -> sql.Composed | None:
    """A test that reads no TOASTed value. None if the type says that it is."""
    origin, name = column.origin, sql.Identifier(column.name)
    plain = not origin.is_array
    declared_short = origin.base in ("varchar", "bpchar") and 0 <= origin.modifier <= LARGE_VALUE // 16
    if origin.fixed_size or (plain and (declared_short or origin.base == "numeric")):
        return None
    if plain and origin.base in ("text", "varchar", "bpchar", "bytea"):
        return sql.SQL("octet_length({}) <= {}").format(name, LARGE_VALUE)
    return sql.SQL("pg_column_size({0}) <= {1} AND pg_column_compression({0}) IS NULL").format(name, LARGE_VALUE)


def _aggregate(column: Column, counted: bool) -> sql.Composed:
    send, width = "array_send" if column.is_list else RULES[column.rule].send, wire_width(column)
    value = sql.SQL("{}({})").format(sql.Identifier(send), value_sql(column)) if send else value_sql(column)
    marks = (_NULL_FIXED[:width], None) if width else (_NULL, _separator(column))
    null, separator = (mark.decode() if mark and not send else mark for mark in marks)
    if not width and (small := _is_small(column)):
        value = sql.SQL("CASE WHEN {} THEN {} ELSE {} END").format(small, value, null)
    elif counted or not width:
        value = sql.SQL("coalesce({}, {})").format(value, null)
    return sql.SQL("string_agg({}, {})").format(value, separator)


class Packer:
    """Counting a column's NULLs costs the origin time, so it starts only once some have been met there."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = columns
        self._lessons = 0
        self._count(set())

    def _count(self, counted: set[str]) -> None:
        """One target a column, and one for all the counts: a query may have only 1,664."""
        self._counted = counted
        counts = [
            sql.SQL("count({})").format(sql.Identifier(each.name)) for each in self.columns if each.name in counted
        ]
        head = sql.SQL("ARRAY[{}]::int8[], string_agg(tidsend(ctid), NULL)").format(joined(counts))
        aggregates = (_aggregate(column, column.name in counted) for column in self.columns)
        self.targets = sql.SQL(joined([head, *aggregates]).as_string())

    def fetch(self, link: Link, query: Callable[[sql.SQL], sql.Composed]) -> list[pa.Array] | None:
        """The raw columns, then the rows' tids. None if these pages must be streamed."""
        counts, tids, *values = link.binary_row(query(self.targets))
        if not tids:
            return []
        rows = len(tids) // wire.TID_WIDTH
        present = iter(np.frombuffer((counts or b"")[20:], [("length", ">i4"), ("count", ">i8")])["count"].tolist())
        arrays, disagreeing = [], set()
        for column in self.columns:
            data, width = values.pop(0) or b"", wire_width(column)
            nulls = rows - next(present) if column.name in self._counted else 0
            arrays.append(_fixed(data, width, rows, nulls) if width else _variable(data, _separator(column)))
            if arrays[-1] is None or len(arrays[-1]) != rows or arrays[-1].null_count != nulls:
                disagreeing.add(column.name)
        if not disagreeing:
            return [*arrays, wire.fixed(tids, wire.TID_WIDTH, rows, None)]
        if disagreeing & self._counted:
            return None
        self._lessons += 1
        everything = {column.name for column in self.columns}
        self._count(self._counted | disagreeing if self._lessons <= _MAX_LESSONS else everything)
        arrays.clear()
        return self.fetch(link, query)


def _fixed(data: bytes, width: int, rows: int, nulls: int) -> pa.Array | None:
    if len(data) != rows * width:
        return None
    code = wire.opaque(width)
    null = np.frombuffer(data, code) == np.frombuffer(_NULL_FIXED[:width], code) if nulls else None
    return wire.fixed(data, width, rows, null)


def _variable(data: bytes, separator: bytes) -> pa.Array:
    content = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(content[: max(len(data) - len(separator) + 1, 0)] == separator[0])
    for shift in range(1, len(separator)):
        ends = ends[content[ends + shift] == separator[shift]]
    starts = np.concatenate([[0], ends + len(separator)])
    lengths = np.append(ends, len(data)) - starts
    single = np.flatnonzero(lengths == 1)
    lengths[single[content[starts[single]] == _NULL[0]]] = -1
    return wire.cut(data, starts, lengths, None)
