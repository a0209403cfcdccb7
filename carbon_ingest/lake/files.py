"""Writes and reads a table's Parquet files: rows, their positions at the origin, and position deletes."""

import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyiceberg.io import FileIO
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyroaring import BitMap

from carbon_ingest.lake import stats
from carbon_ingest.lake.schema import FIELD_ID, batch_schema, stored_schema
from carbon_ingest.model.ahead import mapped_ahead
from carbon_ingest.model.arrow import few_valued
from carbon_ingest.model.checkpoint import POSITION, ColumnStats, Part
from carbon_ingest.model.value import digest, new_id

TARGET_FILE_BYTES = 128 << 20
DELETED_PATH_ID, DELETED_ROW_ID = 2147483546, 2147483545

_POSITIONS = pa.schema([pa.field("position", pa.int64(), nullable=False)])
_DELETES = pa.schema(
    [
        pa.field("file_path", pa.string(), nullable=False, metadata={FIELD_ID: str(DELETED_PATH_ID)}),
        pa.field("pos", pa.int64(), nullable=False, metadata={FIELD_ID: str(DELETED_ROW_ID)}),
    ]
)


@dataclass(frozen=True)
class Layout:
    """How and where a table's files are written now. Older files are read into the same form."""

    io: FileIO
    location: str
    schema: Schema
    spec: PartitionSpec
    batch_bytes: int
    with_positions: bool = False
    written: list[str] = field(default_factory=list)
    """Every file begun, so that those which end up unpublished can be removed."""

    @cached_property
    def arrow(self) -> pa.Schema:
        return batch_schema(self.schema)

    @cached_property
    def stored(self) -> pa.Schema:
        return stored_schema(self.schema)

    @property
    def digest(self) -> str:
        return digest([(field.field_id, field.name, str(field.field_type)) for field in self.schema.fields])

    @property
    def is_partitioned(self) -> bool:
        return bool(self.spec.fields)

    def new_path(self, suffix: str = "") -> str:
        self.written.append(path := f"{self.location}/data/{new_id()}{suffix}.parquet")
        return path


def positions_path(data_path: str) -> str:
    return re.sub(r"/data/([^/]+)\.parquet$", r"/positions/\1.positions", data_path)


def bitmap(rows: NDArray[Any]) -> BitMap:
    return BitMap(array("I", rows.astype(np.uint32).tobytes()))


def row_numbers(rows: BitMap) -> NDArray[np.uint32]:
    return np.frombuffer(rows.to_array(), np.uint32)


class Writer:
    """Takes tables in the layout's form, and closes each file at the target size."""

    def __init__(self, layout: Layout, partition: tuple[object, ...] | None = None) -> None:
        self.layout = layout
        self.partition = partition if layout.is_partitioned else ()
        self._parts: list[Part] = []
        self._waiting: list[pa.Table] = []
        self._waiting_bytes = 0
        self._file: _File | None = None

    def write(self, table: pa.Table) -> None:
        if table.num_rows:
            self._waiting.append(table if self.layout.with_positions else table.select(range(len(self.layout.arrow))))
            self._waiting_bytes += table.nbytes
        if self._waiting_bytes >= 2 * self.layout.batch_bytes:
            self._flush()

    def write_all(self, tables: Iterable[pa.Table], *, beside: bool) -> None:
        """With `beside`, each table is encoded on another thread while the next is produced."""
        for _ in mapped_ahead(self.write, tables, 1) if beside else map(self.write, tables):
            pass

    def close(self) -> list[Part]:
        self._flush()
        if self._file:
            self._parts.append(self._file.close(self.partition))
        parts, self._parts, self._file = self._parts, [], None
        return parts

    def _flush(self) -> None:
        if not self._waiting:
            return
        group = pa.concat_tables(self._waiting)
        self._waiting, self._waiting_bytes = [], 0
        self._file = self._file or _File(self.layout, group)
        if self._file.write(group) >= TARGET_FILE_BYTES:
            self._parts.append(self._file.close(self.partition))
            self._file = None


class _File:
    def __init__(self, layout: Layout, first: pa.Table) -> None:
        self.layout, self.path = layout, layout.new_path()
        self._nans: Counter[int] = Counter()
        self._open = ExitStack()
        self._sink = self._open.enter_context(layout.io.new_output(self.path).create(overwrite=True))
        self._rows = pq.ParquetWriter(
            self._sink,
            layout.stored,
            compression="zstd",
            use_dictionary=few_valued(first.select(range(len(layout.arrow)))),
            store_decimal_as_integer=True,
            store_schema=False,
            write_batch_size=max(1, min(4096, first.num_rows * (1 << 20) // max(first.nbytes, 1))),
        )
        self._positions = None
        if layout.with_positions:
            sink = self._open.enter_context(layout.io.new_output(positions_path(self.path)).create(overwrite=True))
            self._positions = self._open.enter_context(_number_writer(sink, _POSITIONS))

    def write(self, group: pa.Table) -> int:
        stored = self.layout.stored
        columns = [_as_stored(group.column(index), field.type) for index, field in enumerate(stored)]
        self._rows.write_table(pa.Table.from_arrays(columns, schema=stored), row_group_size=group.num_rows)
        for index, column in enumerate(columns):
            if pa.types.is_floating(column.type):
                self._nans[index] += pc.sum(pc.is_nan(column), min_count=0).as_py()
        if self._positions:
            self._positions.write_table(pa.Table.from_arrays([group[POSITION]], schema=_POSITIONS))
        return int(self._sink.tell())

    def close(self, partition: tuple[object, ...] | None) -> Part:
        with self._open:
            self._rows.close()
            footer, size = self._rows.writer.metadata, self._sink.tell()
        return Part(
            path=self.path,
            rows=footer.num_rows,
            size=size,
            partition=partition,
            stats=stats.from_footer(footer, self.layout.schema, self._nans),
            splits=stats.split_offsets(footer),
        )


def _as_stored(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    return column.cast(kind) if pa.types.is_list(kind) or column.type != kind else column


def _number_writer(sink: Any, schema: pa.Schema) -> pq.ParquetWriter:
    """For files whose last column is a run of ascending numbers."""
    *others, numbers = schema.names
    encoding = {numbers: "DELTA_BINARY_PACKED"} if not others else None
    return pq.ParquetWriter(
        sink, schema, compression="zstd", use_dictionary=others, column_encoding=encoding, store_schema=False
    )


def write_deletes(layout: Layout, target: Part, rows: BitMap) -> Part:
    """One delete file for one data file. Its bounds name that file, so readers open it for no other."""
    path = layout.new_path("-deletes")
    with layout.io.new_output(path).create(overwrite=True) as sink:
        with _number_writer(sink, _DELETES) as writer:
            numbers = row_numbers(rows)
            for start in range(0, len(numbers), 100_000):
                piece = numbers[start : start + 100_000].astype(np.int64)
                writer.write_table(pa.Table.from_arrays([pa.repeat(target.path, len(piece)), piece], schema=_DELETES))
        size = sink.tell()
    named = ColumnStats(size=0, nulls=0, lower=target.path.encode(), upper=target.path.encode())
    return Part(path=path, rows=len(rows), size=size, partition=target.partition, stats={DELETED_PATH_ID: named})


def deleted_rows(layout: Layout, part: Part) -> BitMap:
    rows = BitMap()
    for path in part.deletes:
        with layout.io.new_input(path).open() as source:
            listed = pq.ParquetFile(source, read_dictionary=["file_path"]).read(use_threads=False)
        rows |= bitmap(listed["pos"].filter(pc.equal(listed["file_path"], part.path)).to_numpy())
    return rows


def read_positions(layout: Layout, part: Part) -> NDArray[np.int64]:
    with layout.io.new_input(positions_path(part.path)).open() as source:
        positions: NDArray[np.int64] = pq.ParquetFile(source).read(use_threads=False).column(0).to_numpy()
    return positions


def read(
    layout: Layout, part: Part, wanted: BitMap, names: Sequence[str] | None = None, *, threads: bool = False
) -> Iterator[pa.Table]:
    """The wanted rows, in order, matched to the layout by field id. Without `names`: every column, and positions."""
    if not wanted:
        return
    positions = read_positions(layout, part) if names is None and layout.with_positions else None
    fields = {
        field.name: (str(field.field_id).encode(), layout.arrow.field(field.name)) for field in layout.schema.fields
    }
    chosen = [fields[name] for name in (fields if names is None else names)]
    schema = pa.schema([field for _, field in chosen])
    with layout.io.new_input(part.path).open() as source:
        file = pq.ParquetFile(source, arrow_extensions_enabled=False, buffer_size=1 << 20)
        stored = {field.metadata[FIELD_ID]: index for index, field in enumerate(file.schema_arrow)}
        present = [field_id for field_id, _ in chosen if field_id in stored]
        end = 0
        for index in range(file.num_row_groups):
            count = file.metadata.row_group(index).num_rows
            start, end = end, end + count
            rows = wanted & BitMap(range(start, end))
            if not rows:
                continue
            group = file.reader.read_row_group(index, [stored[each] for each in present], use_threads=threads)
            found = dict(zip(present, group.columns, strict=True))
            columns = [
                found[key].cast(field.type) if key in found else pa.nulls(count, field.type) for key, field in chosen
            ]
            table = pa.Table.from_arrays(columns, schema=schema)
            if positions is not None:
                table = table.append_column(POSITION, pa.array(positions[start:end]))
            yield table if len(rows) == count else table.take(row_numbers(rows) - start)


def every_row(part: Part) -> BitMap:
    return BitMap(range(part.rows))


def have_positions(layout: Layout, parts: Iterable[Part]) -> bool:
    """Another engine's orphan removal does not know these files, and may have deleted them."""
    return all(layout.io.new_input(positions_path(part.path)).exists() for part in parts)


def is_whole(layout: Layout, part: Part) -> bool:
    with suppress(FileNotFoundError):
        return len(layout.io.new_input(part.path)) == part.size and len(read_positions(layout, part)) == part.rows
    return False


def delete(io: FileIO, paths: Iterable[str]) -> None:
    """Deletes files, each with its positions."""
    for path in paths:
        for each in {path, positions_path(path)}:
            with suppress(FileNotFoundError):
                io.delete(each)
