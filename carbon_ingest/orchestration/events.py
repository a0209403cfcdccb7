"""What a run tells Dagster about its tables. These only mirror the snapshot and the control plane."""

import time
from collections import defaultdict
from typing import Any

from dagster import (
    AssetMaterialization,
    AssetObservation,
    MetadataValue,
    TableColumn,
    TableColumnConstraints,
    TableSchema,
)

from carbon_ingest.control import registry
from carbon_ingest.copying.plan import Outcome
from carbon_ingest.model.checkpoint import FinishedRange
from carbon_ingest.model.descriptor import Descriptor
from carbon_ingest.model.names import TableName
from carbon_ingest.orchestration import naming
from carbon_ingest.orchestration.resources import ItemDescriptorResource

Event = AssetMaterialization | AssetObservation

_CHECKPOINT_SECONDS = 1


def column_schema(descriptor: Descriptor) -> TableSchema:
    return TableSchema(
        [
            TableColumn(each.name, each.type, each.comment, TableColumnConstraints(nullable=each.nullable))
            for each in descriptor.schema.columns
        ]
    )


class Mirror:
    def __init__(self, workspace: str, items: ItemDescriptorResource) -> None:
        self.workspace, self.items = workspace, items
        self._ranges: dict[TableName, list[FinishedRange]] = defaultdict(list)
        self._mirrored_at: dict[TableName, float] = defaultdict(float)

    def event(self, table: TableName, report: FinishedRange | Outcome) -> Event | None:
        return self._table(report) if isinstance(report, Outcome) else self._checkpoint(table, report)

    def _checkpoint(self, table: TableName, finished: FinishedRange) -> Event | None:
        """At most one a second: an event costs as much as reading thousands of rows."""
        ranges = self._ranges[table]
        ranges.append(finished)
        if time.monotonic() - self._mirrored_at[table] < _CHECKPOINT_SECONDS:
            return None
        self._mirrored_at[table] = time.monotonic()
        metadata: dict[str, Any] = {
            "ranges_finished": len(ranges),
            "rows": sum(part.rows for each in ranges for part in each.parts),
            "checkpoint": MetadataValue.json({"horizon": finished.horizon, "range": finished.range.model_dump()}),
        }
        return AssetMaterialization(naming.checkpoint_key(self.workspace, table), metadata=metadata)

    def _table(self, outcome: Outcome) -> Event | None:
        assert outcome.item_id is not None
        with self.items.planes.control.reading() as db:
            published = registry.item(db, outcome.item_id).published
        assert published is not None
        checkpoint = published.checkpoint.model_dump(mode="json") if published.checkpoint else {}
        metadata: dict[str, Any] = {
            "dagster/row_count": published.rows,
            "dagster/column_schema": column_schema(self.items.describe(outcome.item_id)),
            "dagster/table_name": str(outcome.table),
            "rows": published.rows,
            "rows_read": outcome.rows_read,
            "bytes": published.bytes,
            # As text: the UI's JavaScript would round a 64-bit number.
            "snapshot_id": str(published.snapshot_id),
            "checkpoint": MetadataValue.json(checkpoint),
        }
        kind = AssetObservation if outcome.status == "unchanged" else AssetMaterialization
        return kind(naming.asset_key(self.workspace, outcome.table), outcome.note or None, metadata=metadata)
