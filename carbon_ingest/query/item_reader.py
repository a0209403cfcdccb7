"""Reads one item for a consumer, whole or a page at a time, with `__row_index` and `__row_id` if they are asked for."""

import base64
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ValidationError

from carbon_ingest.batches.text import to_text
from carbon_ingest.compiler.query import Reference
from carbon_ingest.control import access, registry
from carbon_ingest.errors import RefusedError, UsageError
from carbon_ingest.model.arrow import arrow_schema, plain_column
from carbon_ingest.model.item import Item
from carbon_ingest.model.names import quote
from carbon_ingest.model.observer import Observer
from carbon_ingest.model.relation import ROW_INDEX, Column
from carbon_ingest.model.value import Value
from carbon_ingest.query.execution import QueryResult, run_query
from carbon_ingest.query.inputs import ReadContext
from carbon_ingest.query.requests import ID_COLUMN, INDEX_COLUMN, ReadItem
from carbon_ingest.runtime.services import Services
from carbon_ingest.sql.reads import Slice, query_of

MAX_PAGE_ROWS = 1_000_000
_INDEX = plain_column(ROW_INDEX, "long")


class _Cursor(Value):
    item_id: str
    snapshot_id: int | None
    values: tuple[str, ...] = ()

    def __str__(self) -> str:
        return base64.urlsafe_b64encode(self.model_dump_json().encode()).decode()


def _start(request: ReadItem) -> _Cursor:
    if request.after is None:
        return _Cursor(item_id=request.pin.item_id, snapshot_id=request.pin.snapshot_id)
    try:
        cursor = _Cursor.model_validate_json(base64.urlsafe_b64decode(request.after))
    except ValidationError, ValueError, TypeError:
        raise _bad_cursor() from None
    if cursor.item_id != request.pin.item_id or (cursor.snapshot_id and not "".join(cursor.values).isdecimal()):
        raise _bad_cursor()
    return cursor


def _bad_cursor() -> UsageError:
    return UsageError("That is not where a page of this item ended.", "Give the `after` of the previous page.")


def _row_ids(rows: pa.Table, key: Sequence[Column], snapshot_id: int | None) -> pa.Array:
    """A row's id is its key as text, which stays the same if the type is widened.

    With no key, it is the snapshot and row index.
    """
    if not key:
        return pc.binary_join_element_wise(f"{snapshot_id or 'origin'}", rows[ROW_INDEX].cast(pa.string()), ":")
    parts = []
    for column in key:
        text = to_text(rows[column.name].combine_chunks(), column.type)
        if column.type.startswith("decimal"):
            text = pc.replace_substring_regex(text, r"\.0*$|(\.\d*[1-9])0+$", r"\1")
        elif column.type in ("string", "binary") or column.is_list:
            text = pc.replace_substring(pc.replace_substring(text, "\\", "\\\\"), "|", "\\|")
        parts.append(text.fill_null("\\N"))
    return pc.binary_join_element_wise(*parts, "|")


class ItemReader:
    def __init__(self, services: Services, observer: Observer, context: ReadContext, request: ReadItem) -> None:
        self.services, self.observer, self.context, self.request = services, observer, context, request
        self.cursor = _start(request)
        with services.control.reading() as db:
            table, self.item = registry.by_id(db, context.actor, request.pin.item_id)
            access.check(db, context.actor, context.privilege, table, context.action)
        shape = self.item.published.shape
        named = {column.name: column for column in shape.columns}
        self.key = [named[name] for name in shape.key]
        self.asked_by_flag = [
            name for name, is_asked in ((INDEX_COLUMN, request.row_index), (ID_COLUMN, request.row_id)) if is_asked
        ]
        self.asked_by_name = (
            None
            if request.columns is None
            else [column for column in request.columns if column not in self.asked_by_flag]
        )
        self.computed = {
            *self.asked_by_flag,
            *({INDEX_COLUMN, ID_COLUMN} - named.keys()).intersection(self.asked_by_name or ()),
        }
        """The columns that we compute. One that a flag asks for replaces a stored column of the same name."""
        if self.asked_by_name is not None:
            _check_columns(self.item, [*self.asked_by_name, *self.asked_by_flag])

    @contextmanager
    def _fetching(self, by: Sequence[Column] = (), limit: int | None = None) -> Iterator[QueryResult]:
        snapshot_id = self.cursor.snapshot_id
        needed = [name for name in self.asked_by_name or () if name not in self.computed] + [
            column.name for column in by
        ]
        if ID_COLUMN in self.computed:
            needed += [column.name for column in self.key or [_INDEX]]
        if INDEX_COLUMN in self.computed:
            needed.append(ROW_INDEX)
        numbered, at_origin = ROW_INDEX in needed, snapshot_id is None
        name = (self.item.table.schema_name, self.item.table.name)
        reference = Reference(name, snapshot_id, item_id=self.item.id, at_origin=at_origin, numbered=numbered)
        wanted = Slice(
            None if self.asked_by_name is None else list(dict.fromkeys(needed)),
            self.request.filter,
            by,
            self.cursor.values,
            limit,
        )
        query = query_of(reference, wanted, self.key if numbered and at_origin else None)
        with run_query(self.services, self.observer, self.context, query) as query_result:
            yield query_result

    def _as_asked(self, query_result: QueryResult, tables: Iterator[pa.Table]) -> QueryResult:
        named = {column.name: column for column in query_result.columns if column.name != ROW_INDEX}
        names = [
            *(
                self.asked_by_name
                if self.asked_by_name is not None
                else (name for name in named if name not in self.computed)
            ),
            *self.asked_by_flag,
        ]
        named |= {name: plain_column(name, "long" if name == INDEX_COLUMN else "string") for name in self.computed}

        def values(rows: pa.Table, name: str) -> pa.Array:
            if name not in self.computed:
                return rows[name]
            return rows[ROW_INDEX] if name == INDEX_COLUMN else _row_ids(rows, self.key, self.cursor.snapshot_id)

        asked = (pa.Table.from_arrays([values(rows, name) for name in names], names) for rows in tables)
        return replace(query_result, columns=[named[name] for name in names], tables=asked)

    @contextmanager
    def rows(self) -> Iterator[QueryResult]:
        with self._fetching() as query_result:
            yield self._as_asked(query_result, query_result.tables)

    def page(self, size: int) -> tuple[QueryResult, str]:
        """The rows, and where the next page starts. A snapshot is paged by its row index, and an origin by its key."""
        if not (isinstance(size, int) and 0 < size <= MAX_PAGE_ROWS):
            raise UsageError(f"A page has 1 to {MAX_PAGE_ROWS:,} rows.")
        by = [_INDEX] if self.cursor.snapshot_id else self.key
        if not by:
            raise RefusedError(f"{self.item.table} has no key to page by at its origin.", "Use `read`, or refresh it.")
        if len(self.cursor.values) not in (0, len(by)):
            raise _bad_cursor()
        with self._fetching(by, size + 1) as query_result:
            rows = pa.concat_tables([arrow_schema(query_result.columns).empty_table(), *query_result.tables])
        after = ""
        if len(rows) > size:
            last = [
                to_text(rows[column.name].slice(size - 1, 1).combine_chunks(), column.type)[0].as_py() for column in by
            ]
            if None in last:
                raise RefusedError(f"The key of {self.item.table} has a NULL, so it cannot be paged by.", "Use `read`.")
            after = str(self.cursor.but(values=tuple(last)))
        return self._as_asked(query_result, iter([rows.slice(0, size)])), after


def _check_columns(item: Item, names: Sequence[str]) -> None:
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError("A read takes the names of one or more columns.")
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise UsageError(f"The read of {item.table} names the column {quote(twice)} twice.", "Leave one out.")
