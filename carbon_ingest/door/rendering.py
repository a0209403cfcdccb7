"""Results as JSON and CSV, a batch at a time."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from carbon_ingest.model.result import Result

if TYPE_CHECKING:
    import pyarrow as pa

Rows = list[tuple[Any, ...]]

_PIECE_ROWS = 10_000
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NEEDS_QUOTES = re.compile(r'[",;\r\n\t]')


class Spelled(str):
    """A number, date or the like that was written as text here, and so is not a user's text."""


def pieces(result: Result) -> Iterator[Rows]:
    """Rows of JSON's own types. Decimals, dates and times are strings."""
    if result.arrow is None:
        yield [tuple(each.isoformat() if isinstance(each, datetime) else each for each in row) for row in result.rows]
        return
    for batch in result.to_reader():
        for start in range(0, batch.num_rows, _PIECE_ROWS):
            yield list(zip(*map(_plain, batch.slice(start, _PIECE_ROWS).columns), strict=True))


def _plain(column: "pa.Array") -> list[Any]:
    import pyarrow as pa

    from carbon_ingest.model.text import spelled

    kind, values = column.type, None
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        elements = iter(_plain(column.flatten()))
        return [None if n is None else [next(elements) for _ in range(n)] for n in column.value_lengths().to_pylist()]
    if pa.types.is_struct(kind):
        fields = zip(column.is_valid().to_pylist(), *map(_plain, column.flatten()), strict=True)
        return [dict(zip(kind.names, each, strict=True)) if valid else None for valid, *each in fields]
    if pa.types.is_floating(kind):
        values = (column.cast(pa.string()).cast(pa.float64()) if kind == pa.float32() else column).to_pylist()
        return [each if each is None or math.isfinite(each) else Spelled(json.dumps(each)) for each in values]
    if pa.types.is_integer(kind) or kind in (pa.bool_(), pa.string(), pa.large_string(), pa.null()):
        return column.to_pylist()  # type: ignore[no-any-return]
    return [None if each is None else Spelled(each) for each in spelled(column).to_pylist()]


def json_objects(columns: Sequence[str], rows: Rows) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in rows]


def json_array(result: Result) -> Iterator[str]:
    """One line: an array of row objects."""
    separator = "["
    for rows in filter(None, pieces(result)):
        yield separator + json.dumps(json_objects(result.row_keys, rows))[1:-1]
        separator = ", "
    yield "[]" if separator == "[" else "]"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _csv_field(value: Any) -> str:
    """NULL is nothing and '' is "". A spreadsheet takes text that starts with an apostrophe as text."""
    if value is None:
        return ""
    text = as_text(value)
    if type(value) is str and _FORMULA.match(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if not text or _NEEDS_QUOTES.search(text) else text


def _csv_lines(rows: Iterable[Sequence[Any]]) -> str:
    return "".join(",".join(map(_csv_field, row)) + "\n" for row in rows)


def csv(result: Result) -> Iterator[str]:
    if result.columns:
        yield _csv_lines([result.columns])
        yield from map(_csv_lines, pieces(result))
