"""The seam through which items are read: authorised, recorded and pinned to one snapshot."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from carbon_ingest.control import access, registry
from carbon_ingest.errors import NotFoundError
from carbon_ingest.items.descriptor import describe
from carbon_ingest.items.planes import Planes
from carbon_ingest.lake import scan
from carbon_ingest.model.access import Actor, Privilege
from carbon_ingest.model.descriptor import Descriptor
from carbon_ingest.model.item import Item
from carbon_ingest.model.names import TableName, quote


@dataclass(frozen=True)
class LoadedItem:
    descriptor: Descriptor
    _planes: Planes
    _item: Item

    def read(self, columns: Sequence[str] | None = None) -> pa.RecordBatchReader:
        """An Arrow stream of the descriptor's snapshot."""
        known = [column.name for column in self.descriptor.schema.columns]
        for name in set(columns or ()) - set(known):
            raise NotFoundError(f"{self._item.table} has no column {quote(name)}.", f"It has {', '.join(known)}.")
        table = self._planes.lake(self._item.catalog).open(self._item)
        return scan.Snapshot(table, self.descriptor.identity.snapshot_id).read(known if columns is None else columns)


def load(planes: Planes, actor: Actor, consumer_id: str, name: TableName) -> LoadedItem:
    with planes.control.transaction() as db:
        table, item = registry.live(db, actor, name, "READ")
        reason = access.check(db, actor, Privilege.SELECT, table, "READ")
        access.record(db, actor, "READ", table, f"{reason}; for {consumer_id}")
        return LoadedItem(describe(db, item), planes, item)
