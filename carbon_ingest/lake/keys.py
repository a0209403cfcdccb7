"""Finds held rows by key: those that fetched rows replace, and those that the origin no longer has."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from carbon_ingest.errors import RefusedError
from carbon_ingest.lake import files
from carbon_ingest.lake.draft import Draft
from carbon_ingest.lake.engine import engine
from carbon_ingest.model.checkpoint import Part
from carbon_ingest.model.names import quote


def doom_by_key(
    draft: Draft, parts: Sequence[Part], key: Sequence[str], keys: Iterable[pa.Table], *, matching: bool, unique: bool
) -> None:
    """Dooms the rows of `parts` whose key is among `keys` or, without `matching`, is not."""
    names = [f"key{index}" for index in range(len(key))]
    schema = pa.schema([(name, draft.layout.arrow.field(each).type) for name, each in zip(names, key, strict=True)])
    listed = ", ".join(names)

    def held() -> Iterator[pa.RecordBatch]:
        for number, part in enumerate(parts):
            wanted = draft.surviving(part)
            rows = files.row_numbers(wanted)
            for table in files.read(draft.layout, part, wanted, key):
                these, rows = rows[: table.num_rows], rows[table.num_rows :]
                columns = [*table.columns, np.full(len(these), number, np.uint32), these]
                yield from pa.Table.from_arrays(columns, [*names, "part", "row"]).to_batches()

    with engine(draft.memory // 2, draft.scratch) as db:
        db.execute("SET preserve_insertion_order = false")
        db.from_arrow(schema.empty_table()).create("given")
        for table in keys:
            db.from_arrow(table.select(range(len(key))).rename_columns(names)).insert_into("given")
        if unique and db.sql(f"SELECT 1 FROM given GROUP BY {listed} HAVING count(*) > 1 LIMIT 1").fetchall():
            raise _not_unique(key)
        located = schema.append(pa.field("part", pa.uint32())).append(pa.field("row", pa.uint32()))
        db.from_arrow(pa.RecordBatchReader.from_batches(located, held())).create("held")
        same = " AND ".join(f"held.{name} IS NOT DISTINCT FROM given.{name}" for name in names)
        found = f"FROM held {'SEMI' if matching else 'ANTI'} JOIN given ON {same}"
        if unique and db.sql(f"SELECT 1 {found} GROUP BY {listed} HAVING count(*) > 1 LIMIT 1").fetchall():
            raise _not_unique(key)
        for batch in db.sql(f"SELECT part, row {found} ORDER BY part").to_arrow_reader(1 << 20):
            numbers, rows = batch["part"].to_numpy(), batch["row"].to_numpy()
            distinct, starts = np.unique(numbers, return_index=True)
            for number, piece in zip(distinct, np.split(rows, starts[1:]), strict=True):
                draft.doom(parts[number], files.bitmap(piece))


def identifies(draft: Draft, key: Sequence[str]) -> bool:
    """Whether every row that the draft would have has a whole key of its own."""
    names = [f"key{index}" for index in range(len(key))]
    schema = pa.schema([(name, draft.layout.arrow.field(each).type) for name, each in zip(names, key, strict=True)])
    tables = draft.read([*draft.held, *draft.added], key)
    batches = (batch for table in tables for batch in table.rename_columns(names).to_batches())
    broken = " OR ".join(["count(*) > 1", *(f"{name} IS NULL" for name in names)])
    with engine(draft.memory // 2, draft.scratch) as db:
        db.register("keys", pa.RecordBatchReader.from_batches(schema, batches))
        return not db.sql(f"SELECT 1 FROM keys GROUP BY {', '.join(names)} HAVING {broken} LIMIT 1").fetchall()


def _not_unique(key: Sequence[str]) -> RefusedError:
    return RefusedError(
        f"The key ({', '.join(map(quote, key))}) is not unique, so merging by it would lose rows.",
        "Choose another with ALTER TABLE ... SET (key = ...), or use strategy 'auto'.",
    )
