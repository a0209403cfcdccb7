"""Resolves and authorises the tables that a query names."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from carbon_ingest.control import access, connections, foreign, registry, securables
from carbon_ingest.control.database import Db
from carbon_ingest.errors import RefusedError, UsageError
from carbon_ingest.items.descriptor import provenance_of
from carbon_ingest.items.planes import Planes
from carbon_ingest.lake import scan
from carbon_ingest.model.access import Actor, Kind, Privilege, Securable
from carbon_ingest.model.arrow import columns_of
from carbon_ingest.model.descriptor import Provenance
from carbon_ingest.model.item import Item
from carbon_ingest.model.names import WAREHOUSE, dotted, table_name
from carbon_ingest.model.relation import Column, Relation
from carbon_ingest.sql.query import Reference


@dataclass
class Stored:
    reference: Reference
    item: Item
    upstream: tuple[Provenance, ...]
    columns: list[Column] = field(default_factory=list)
    snapshot: scan.Snapshot = field(init=False)

    def open(self, planes: Planes) -> None:
        table, reference = planes.lake(self.item.catalog).open(self.item), self.reference
        snapshot_id = scan.snapshot_at(table, _moment(reference.moment)) if reference.moment else reference.version
        self.snapshot = scan.Snapshot(table, table.snapshot_id if snapshot_id is None else snapshot_id)
        known = (
            {(each.name, each.full_type): each for each in self.item.published.shape.columns}
            if self.item.published
            else {}
        )
        self.columns = [known.get((each.name, each.full_type), each) for each in columns_of(self.snapshot.layout.arrow)]

    @property
    def provenance(self) -> tuple[Provenance, ...]:
        own = Provenance(kind="item", name=str(self.item.table), id=self.item.id, snapshot_id=self.snapshot.id)
        return (own, *self.upstream)


@dataclass
class Remote:
    reference: Reference
    connection: Securable
    needs: list[access.Need]
    provenance: tuple[Provenance, ...]
    columns: list[Column] = field(default_factory=list)
    relation: Relation = field(init=False)


def gate_of(db: Db, actor: Actor, name: tuple[str, ...]) -> Securable | None:
    """The connection or foreign table that a three-part name goes through. Only existence decides."""
    holder = securables.occupant(db, actor.workspace, Kind.CONNECTION, name[0]) if len(name) == 3 else None
    if holder is None and len(name) == 3 and name[0] != WAREHOUSE:
        raise securables.missing(actor.workspace, Kind.CONNECTION, name[0])
    return foreign.table(db, holder, *name[1:]) if holder and holder.kind is Kind.FOREIGN_DATABASE else holder


def resolve(db: Db, actor: Actor, reference: Reference, action: str) -> Stored | Remote:
    if (gate := gate_of(db, actor, reference.name)) is None:
        _, item = registry.authorised(db, actor, table_name(reference.name), Privilege.SELECT, action)
        return Stored(reference, item, provenance_of(db, item))
    connection, needs = foreign.way_to(db, actor, gate)
    access.require_all(db, needs, action)
    if reference.version is not None or reference.moment:
        raise RefusedError(f"{dotted(*reference.name)} is at an origin, which keeps no history.", "Query a copy of it.")
    address = connections.options_of(db, connection.id).address
    return Remote(
        reference,
        connection,
        needs,
        (Provenance(kind="origin", name=dotted(*reference.name), id=connection.id, address=address),),
    )


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise UsageError("FOR TIMESTAMP AS OF takes a time such as '2030-01-31 12:00:00+00'.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
