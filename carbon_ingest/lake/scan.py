"""Streams the rows of one snapshot."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from carbon_ingest.errors import NotFoundError
from carbon_ingest.lake import files
from carbon_ingest.lake.faults import using_files
from carbon_ingest.lake.table import LakeTable


def scan(table: LakeTable, snapshot_id: int, columns: Sequence[str]) -> pa.RecordBatchReader:
    if table.iceberg.snapshot_by_id(snapshot_id) is None:
        raise NotFoundError(f"The table has no snapshot {snapshot_id}: it may have expired.", "See DESCRIBE HISTORY.")
    layout = table.layout(0, snapshot_id)

    def batches() -> Iterator[pa.RecordBatch]:
        with using_files():
            for part in table.parts(snapshot_id):
                for rows in files.read(layout, part, files.every_row(part) - files.deleted_rows(layout, part), columns):
                    yield from rows.to_batches()

    return pa.RecordBatchReader.from_batches(pa.schema([layout.arrow.field(name) for name in columns]), batches())
