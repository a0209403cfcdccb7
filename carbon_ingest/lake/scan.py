"""Streams the rows of one snapshot, skipping the files that statistics rule out."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property, reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from pyiceberg import expressions
from pyiceberg.expressions.visitors import bind

from carbon_ingest.errors import NotFoundError
from carbon_ingest.lake import files
from carbon_ingest.lake.errors import using_files
from carbon_ingest.lake.schema import by_column, earlier_columns
from carbon_ingest.lake.table import LakeTable
from carbon_ingest.model.checkpoint import DataFile
from carbon_ingest.model.relation import ROW_ID, ROW_INDEX, Column, Comparison

_PREDICATES: dict[str, Any] = {
    "=": expressions.EqualTo,
    "<": expressions.LessThan,
    "<=": expressions.LessThanOrEqual,
    ">": expressions.GreaterThan,
    ">=": expressions.GreaterThanOrEqual,
}


class Snapshot:
    def __init__(self, table: LakeTable, version: int | str | datetime | None = None) -> None:
        """`version` is a snapshot's id, a tag or a time. By default it is the current snapshot."""
        snapshot_id = table.snapshot_id if version is None else table.history.find(version)
        if snapshot_id is None:
            raise NotFoundError("The table has no snapshot: another Iceberg writer has removed it.", "DROP TABLE it.")
        self.table, self.id, self.write_spec = table, snapshot_id, table.write_spec(0, snapshot_id)

    def columns(self, today: Sequence[Column]) -> list[Column]:
        """Its columns, given those that the table has now."""
        return earlier_columns(self.write_spec.schema, self.table.iceberg.schema(), today)

    def data_files(self, comparisons: Sequence[Comparison] = ()) -> list[DataFile]:
        """The files that may have rows which meet the comparisons.

        A comparison is ignored unless its value has its column's type.
        """
        usable: list[Any] = [expressions.AlwaysTrue()]
        same_schema = self.write_spec.schema == self.table.iceberg.schema()
        for comparison in comparisons if same_schema else ():
            with suppress(ValueError, TypeError, ArithmeticError, KeyError):
                value = _literal(comparison.value, self.write_spec.arrow.field(comparison.column).type)
                predicate = _PREDICATES[comparison.operator](
                    by_column(self.write_spec.schema)[comparison.column].name, value
                )
                bind(self.write_spec.schema, predicate, case_sensitive=True)
                usable.append(predicate)
        return self.table.data_files(self.id, reduce(expressions.And, usable))

    @cached_property
    def _first_indexes(self) -> dict[str, tuple[int, int]]:
        """For each file: the ROW_INDEX of its first row, and that of the next file's first row."""
        data_files = self.data_files()
        counts = (data_file.rows - len(files.deleted_rows(self.write_spec, data_file)) for data_file in data_files)
        return dict(
            zip((data_file.path for data_file in data_files), pairwise(accumulate(counts, initial=0)), strict=True)
        )

    def read(self, columns: Sequence[str], data_files: Sequence[DataFile], start: int = 0) -> Iterator[pa.Table]:
        """Yields these columns, from the row whose ROW_INDEX is `start`.

        `columns` may include ROW_INDEX and ROW_ID. A ROW_ID is the file's index in `data_files`, followed by 32 bits
        for the row's number in that file.
        """
        stored = [name for name in columns if name not in (ROW_ID, ROW_INDEX)] or self.write_spec.arrow.names[:1]
        with using_files():
            for index, data_file in enumerate(data_files):
                first, end = self._first_indexes[data_file.path] if ROW_INDEX in columns else (0, data_file.rows)
                if end <= start:
                    continue
                live, at = (
                    files.every_row(data_file) - files.deleted_rows(self.write_spec, data_file),
                    max(first, start),
                )
                live = live[at - first :] if at > first else live
                places = files.row_numbers(live) if ROW_ID in columns else None
                for rows in files.read(self.write_spec, data_file, live, stored, threads=True):
                    if places is not None:
                        ids, places = places[: len(rows)].astype(np.int64) | index << 32, places[len(rows) :]
                        rows = rows.append_column(ROW_ID, pa.array(ids))
                    if ROW_INDEX in columns:
                        rows = rows.append_column(ROW_INDEX, pa.array(np.arange(at, at := at + len(rows))))
                    yield rows.select(list(columns))


def _literal(text: str, kind: pa.DataType) -> int | str:
    if pa.types.is_integer(kind):
        return int(text)
    if pa.types.is_timestamp(kind):
        moment = datetime.fromisoformat(text)
        return moment.isoformat() + ("+00:00" if kind.tz and not moment.tzinfo else "")
    if kind in (pa.string(), pa.date32()) or pa.types.is_decimal(kind):
        return text
    raise ValueError("statistics do not order this type as a query does")
