"""Reads rows of one relation as Arrow tables of bounded size, by whichever transport suits each few pages."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import pyarrow as pa
from psycopg import sql

from carbon_ingest.model.arrow import arrow_schema
from carbon_ingest.model.checkpoint import POSITION, Range
from carbon_ingest.model.copy import Predicate
from carbon_ingest.model.relation import Column, Leaf, Relation
from carbon_ingest.origin import packed, streamed, wire
from carbon_ingest.origin.connect import Link, joined
from carbon_ingest.origin.decode import Decoder
from carbon_ingest.origin.faults import TimedOut
from carbon_ingest.origin.types import value_sql, wire_width

T = TypeVar("T")
Condition = sql.Composable

PAGE_BYTES = 8192
_FIRST_STRIDE = 64
_MAX_PACKED_COLUMNS = 200
_MAX_COUNTING_STRIDE = 16384


@dataclass(frozen=True)
class Scan:
    """What is read. It builds the SQL, so EXPLAIN shows what a run sends."""

    relation: Relation
    columns: tuple[Column, ...]
    predicate: Predicate | None = None
    key: tuple[str, ...] = ()

    @cached_property
    def leaves(self) -> dict[str, Leaf]:
        return {leaf.identity: leaf for leaf in self.relation.leaves}

    @cached_property
    def arrow(self) -> pa.Schema:
        return arrow_schema(self.columns)

    @cached_property
    def values(self) -> list[sql.Composed]:
        return [value_sql(column) for column in self.columns]

    def select(
        self, targets: sql.Composable, conditions: Sequence[Condition] = (), pages: Range | None = None
    ) -> sql.Composed:
        relation, conditions = self.relation, list(conditions)
        source = sql.SQL("{}").format(sql.Identifier(relation.schema_name, relation.name))
        if pages:
            leaf = self.leaves[pages.leaf]
            bounds = (f"({pages.start},0)", f"({pages.end},0)")
            conditions.insert(0, sql.SQL("ctid >= {}::tid AND ctid < {}::tid").format(*bounds))
            if leaf.direct:
                names = (sql.Identifier(leaf.schema_name, leaf.name), sql.Identifier(relation.name))
                source = sql.SQL("ONLY {} AS {}").format(*names)
            else:
                # The partition's constraint, in the origin's own words, lets the planner skip the other partitions.
                conditions += [sql.SQL("tableoid = {}").format(leaf.oid), sql.SQL(leaf.constraint or "true")]
        if self.predicate:
            conditions.append(sql.SQL(self.predicate.sql))
        where = joined([sql.SQL("({})").format(each) for each in conditions], " AND ")
        return sql.SQL("SELECT {} FROM {} WHERE {}" if conditions else "SELECT {} FROM {}{}").format(
            targets, source, where
        )

    @property
    def packs(self) -> bool:
        """The origin's time to plan a packed statement grows with the square of its columns."""
        return self.relation.range_scans and len(self.columns) <= _MAX_PACKED_COLUMNS

    def text(self, conditions: Sequence[Condition] = (), pages: Range | None = None) -> str:
        is_packed = pages is not None and self.packs
        return self.select(
            packed.Packer(self.columns).targets if is_packed else joined(self.values), conditions, pages
        ).as_string()

    def check(self, link: Link) -> None:
        """Has the origin parse and plan the read, so that a bad predicate fails before anything is created."""
        link.binary_row(sql.SQL("SELECT count(*) FROM ({} LIMIT 0) AS none").format(self.select(sql.SQL(""))))


class Pager:
    """Walks a range a few pages a statement, halving them whenever the origin's statement_timeout strikes."""

    def __init__(self, link: Link, scan: Scan, stride: int, ceiling: int) -> None:
        self.link, self.scan = link, scan
        self.stride, self.ceiling = stride, ceiling

    def walk(self, pages: Range, ask: Callable[[Range], Iterator[T]]) -> Iterator[T]:
        start, stored = pages.start, self.scan.leaves[pages.leaf].pages
        while start < min(pages.end, stored):
            stride = max(1, min(self.stride, self.ceiling)) if self.scan.relation.range_scans else stored
            end = min(start + stride, pages.end)
            try:
                yield from ask(pages.but(start=start, end=end))
            except TimedOut:
                span = min(end, stored) - start
                if span == 1 or not self.scan.relation.range_scans:
                    raise
                self.link.rows(sql.SQL("ROLLBACK TO SAVEPOINT reading"))
                self.ceiling = max(1, span // 4)
            else:
                start = end


class Reader:
    """Reads one scan over one link, inside a transaction that `instant.py` opened."""

    def __init__(self, link: Link, scan: Scan, batch_bytes: int) -> None:
        self.link, self.scan, self.batch_bytes = link, scan, batch_bytes
        self.decoder = Decoder(scan.columns, scan.key)
        self._widths = [wire_width(column) for column in scan.columns]
        # NULLs take no room in a page, but do on the wire.
        most_rows = PAGE_BYTES // (28 + len(scan.columns) // 8)
        fullest = max(PAGE_BYTES, most_rows * sum(width or 2 for width in self._widths) // 4)
        self._pager = Pager(link, scan, _FIRST_STRIDE, batch_bytes // fullest if scan.columns and scan.packs else 2048)
        self._counter = Pager(link, scan, _MAX_COUNTING_STRIDE, _MAX_COUNTING_STRIDE)
        self._streaming = self._backoff = 0

    @cached_property
    def _packer(self) -> packed.Packer:
        return packed.Packer(self.scan.columns)

    def everything(self, *conditions: Condition) -> Iterator[pa.Table]:
        """In one statement, with no positions."""
        query = self.scan.select(joined(self.scan.values), conditions)
        for raws in streamed.fetch(self.link, query, self._widths, self.batch_bytes):
            yield self.decoder.table(raws, None)

    def whole(self, ranges: Iterable[Range]) -> Iterator[pa.Table]:
        """Every row, by ranges where the relation has them, and with no positions."""
        if self.scan.relation.no_positions:
            return self.everything()
        return (table.drop_columns([POSITION]) for pages in ranges for table in self.rows(pages, 0))

    def rows(self, pages: Range, slot: int, *conditions: Condition) -> Iterator[pa.Table]:
        """The rows in a range, with their positions as the last column."""
        cut_short: list[pa.Array] = []

        def ask(span: Range) -> Iterator[pa.Table]:
            given, size = [], 0
            try:
                for *raws, tids in self._fetch(span, conditions):
                    table = self.decoder.table(raws, wire.positions(tids, slot))
                    size += table.nbytes
                    if cut_short:
                        # A stream that timed out had already delivered these.
                        table = table.filter(~np.isin(table[POSITION], pa.concat_arrays(cut_short)))
                    if self.scan.relation.range_scans:
                        given.extend(table[POSITION].chunks)
                    yield table
            except TimedOut:
                cut_short.extend(given)
                raise
            fitting = (span.end - span.start) * self.batch_bytes // max(size, 1)
            self._pager.stride = max(8, min(self._pager.stride * 4, fitting, self._pager.ceiling))

        return self._pager.walk(pages, ask)

    def count(self, pages: Range, among: Condition) -> tuple[int, int]:
        """How many rows the range has, and how many of them meet the condition."""
        targets = sql.SQL("count(*), count(*) FILTER (WHERE {})").format(among)

        def ask(span: Range) -> Iterator[list[int]]:
            yield [int.from_bytes(each or b"") for each in self.link.binary_row(self.scan.select(targets, (), span))]

        counts = list(self._counter.walk(pages, ask))
        return sum(each[0] for each in counts), sum(each[1] for each in counts)

    def _fetch(self, span: Range, conditions: Sequence[Condition]) -> Iterator[list[pa.Array]]:
        scan = self.scan
        if scan.packs and not self._streaming:
            raws = self._packer.fetch(self.link, lambda targets: scan.select(targets, conditions, span))
            if raws is not None:
                self._backoff = 0
                yield from [raws] if raws else []
                return
            # Pages that could not be packed tend to have neighbours like them.
            self._streaming = self._backoff = min(2 * self._backoff + 1, 64)
        self._streaming = max(self._streaming - 1, 0)
        query = scan.select(joined([*scan.values, sql.SQL("ctid")]), conditions, span)
        yield from streamed.fetch(self.link, query, [*self._widths, wire.TID_WIDTH], self.batch_bytes)
