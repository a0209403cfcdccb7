"""Runs a query in DuckDB over Arrow streams, and gives its result in the warehouse's own types."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

import pyarrow as pa

from carbon_ingest.errors import CarbonError
from carbon_ingest.lake.duckdb_session import open_duckdb
from carbon_ingest.lake.query_errors import query_error
from carbon_ingest.model.arrow import arrow_schema, plain_column, sliced, with_uuids
from carbon_ingest.model.engine import PythonFunction
from carbon_ingest.model.observer import Observer
from carbon_ingest.model.relation import Column

_BATCH_ROWS, _BATCH_BYTES = 32_768, 6 << 20
_FEW_ROWS = 512
_FIRST_SLICES = 8
# That optimizer would skip additions that overflow.
_SETTINGS = (
    "SET disabled_optimizers = 'aggregate_function_rewriter'; SET TimeZone = 'UTC'; SET lock_configuration = true"
)
_ARROW_TYPES = {
    "BOOLEAN": pa.bool_(),
    "SMALLINT": pa.int16(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "VARCHAR": pa.string(),
    "BLOB": pa.binary(),
}


class _Stream:
    """An Arrow stream that DuckDB can scan more than once. It keeps our errors, which DuckDB would wrap in its own."""

    def __init__(self, schema: pa.Schema, open_: Callable[[], Iterable[Any]], engine: QueryEngine) -> None:
        self.schema, self.open, self.engine = schema, open_, engine

    def _batches(self) -> Iterator[pa.RecordBatch]:
        try:
            for rows in self.open():
                for batch in rows.rename_columns(self.schema.names).cast(self.schema).to_batches():
                    while len(batch):
                        count = self.engine.rows_to_feed()
                        yield batch.slice(0, count)
                        batch = batch.slice(min(count, len(batch)))
        except CarbonError as error:
            self.engine.failures.append(error)
            raise

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self.schema, self._batches()).__arrow_c_stream__()


class QueryEngine:
    def __init__(self, db: Any, observer: Observer) -> None:
        self.db, self.observer = db, observer
        self.failures: list[CarbonError] = []
        self._bytes_per_row = 0
        """Of the latest rows of the result."""
        self._first_slices = 0

    def rows_to_feed(self) -> int:
        """How many rows of an input DuckDB gets at once. Its memory limit does not cover the result's rows that it is computing."""
        if self._first_slices and not self._bytes_per_row:
            self._first_slices -= 1
            return _FEW_ROWS // 4
        # DuckDB takes at most 2,048 at a time by itself.
        return max(1, _BATCH_BYTES // self._bytes_per_row) if self._bytes_per_row > _BATCH_BYTES // 2048 else 1 << 30

    def register(self, name: str, columns: Mapping[str, Column], open_: Callable[[], Iterable[pa.Table]]) -> None:
        """`columns` are by their names in DuckDB."""
        self.db.register(name, _Stream(_schema(columns), open_, self))

    def store(self, name: str, columns: Mapping[str, Column], tables: Iterable[pa.Table]) -> None:
        """Copies the rows into DuckDB, for a source that can be read only once. They spill to disk past the memory limit."""
        schema = _schema(columns)
        self.db.from_arrow(schema.empty_table()).create(name)
        for table in tables:
            self.db.from_arrow(table.rename_columns(schema.names).cast(schema)).insert_into(name)

    def define(self, function: PythonFunction) -> None:
        result = _arrow_type(function.result)

        def run(*arrays: pa.ChunkedArray) -> pa.Array:
            try:
                return pa.array(function.run(*(array.to_pylist() for array in arrays)), result)
            except CarbonError as error:
                self.failures.append(error)
                raise

        parameters = list(function.parameters)
        # DuckDB counts the parameters in the signature.
        signature = Signature(
            [Parameter(f"value{index}", Parameter.POSITIONAL_ONLY) for index in range(len(parameters))]
        )
        setattr(run, "__signature__", signature)  # noqa: B010
        self.db.create_function(function.name, run, parameters, function.result, type="arrow", null_handling="special")

    def rows(self, query: str, columns: Sequence[Column]) -> Iterator[pa.Table]:
        values = [
            f"#{index}::BLOB{'[]' if column.is_list else ''}" if column.type == "uuid" else f"#{index}"
            for index, column in enumerate(columns, 1)
        ]
        schema = arrow_schema(columns)
        has_any_size = any(column.is_list or column.type in ("string", "binary") for column in columns)
        self._first_slices = _FIRST_SLICES if has_any_size else 0
        query = f"SELECT {', '.join(values)} FROM ({query})"
        pieces = self.db.sql(query).to_arrow_reader(_FEW_ROWS if has_any_size else _BATCH_ROWS)
        try:
            for batch in self._batched(pieces):
                arrays = [array.cast(field.type) for array, field in zip(batch.columns, schema, strict=True)]
                yield pa.Table.from_arrays(arrays, schema=schema)
        # An error after the first batch arrives through Arrow's stream.
        except (OSError, pa.ArrowInvalid) as error:
            raise self.error_for(error) from None

    def error_for(self, error: Exception) -> CarbonError:
        self.observer.check_cancelled()
        # DuckDB may have tried a function on constants and passed over its error, so ours counts only if it is named.
        return next((ours for ours in self.failures if ours.message in str(error)), None) or query_error(error)

    def _batched(self, pieces: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Joins small pieces and divides large ones, so that a batch is bounded in both rows and bytes."""
        waiting, rows, size = [], 0, 0
        for piece in pieces:
            piece_size = piece.get_total_buffer_size()
            self._bytes_per_row = piece_size // max(len(piece), 1) + 1
            waiting.append(piece)
            rows, size = rows + len(piece), size + piece_size
            if rows >= _BATCH_ROWS or size >= _BATCH_BYTES:
                yield from sliced(pa.concat_batches(waiting) if len(waiting) > 1 else piece, size, 2 * _BATCH_BYTES)
                waiting, rows, size = [], 0, 0
        if waiting:
            yield pa.concat_batches(waiting)


def _arrow_type(name: str) -> pa.DataType:
    return pa.list_(_arrow_type(name[:-2])) if name.endswith("[]") else _ARROW_TYPES[name]


def _schema(columns: Mapping[str, Column]) -> pa.Schema:
    """A timestamptz is given to DuckDB as the time in UTC, which spares it the rules of zones."""
    return with_uuids(
        arrow_schema(
            plain_column(name, column.type.removesuffix("tz"), column.is_list) for name, column in columns.items()
        )
    )


@contextmanager
def open_query_engine(memory: int, scratch: Path, observer: Observer) -> Iterator[QueryEngine]:
    import duckdb

    done = threading.Event()
    with open_duckdb(memory, scratch) as db:

        def watch() -> None:
            while not done.wait(0.1):
                if observer.cancelled.is_set():
                    db.interrupt()

        db.execute(_SETTINGS)
        engine, watcher = QueryEngine(db, observer), threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield engine
        except duckdb.OutOfMemoryException:
            raise
        except duckdb.Error as error:
            raise engine.error_for(error) from None
        finally:
            done.set()
            watcher.join()
