"""Every read of a table starts here. It resolves the name, checks grants and contracts, and records the read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pyarrow as pa

from carbon_ingest.compiler.query import Reference
from carbon_ingest.control import access, connections, contracts, foreign, registry, retired, securables, trash
from carbon_ingest.control.database import Db
from carbon_ingest.errors import NotFoundError, RefusedError
from carbon_ingest.lake import scan
from carbon_ingest.lake.table import LakeTable
from carbon_ingest.model.access import Actor, Kind, Privilege, Securable
from carbon_ingest.model.arrow import plain_column
from carbon_ingest.model.contract import Contract, check_purpose
from carbon_ingest.model.copy import Predicate
from carbon_ingest.model.item import CopyItem, Item, LiveItem
from carbon_ingest.model.names import WAREHOUSE, dotted, literal, quote, table_name
from carbon_ingest.model.provenance import Provenance, with_upstream
from carbon_ingest.model.relation import ROW_INDEX, Column, Comparison, SourceTable
from carbon_ingest.origins import errors
from carbon_ingest.origins.interface import SqlSession
from carbon_ingest.runtime.provenance import provenance_of
from carbon_ingest.runtime.run import Run
from carbon_ingest.runtime.services import Services
from carbon_ingest.runtime.transforms import Transforms
from carbon_ingest.tables.time_travel import is_before_narrowing

LakeSnapshot = scan.Snapshot


@dataclass(frozen=True)
class ReadContext:
    """Who reads, and what for. `about` goes into the ledger."""

    actor: Actor
    purpose: str | None
    action: str = "SELECT"
    privilege: Privilege = Privilege.SELECT
    about: str = ""
    needs_every_row: bool = False
    """True if the rows will be stored in a table. Row-level security is then refused, since it could silently hide some."""
    run: Run | None = None
    """The run that the read is part of, for the ledger to name. Without one, a read of an origin starts its own."""

    def __post_init__(self) -> None:
        check_purpose(self.purpose)

    def authorize_read(self, db: Db, securable: Securable, reason: str, terms: Sequence[Contract]) -> None:
        contracts.check_use(self.actor, self.action, securable, terms, self.purpose)
        notes = (reason, self.about, self.purpose and f"purpose {literal(self.purpose)}")
        access.record(db, self.actor, self.action, securable, "; ".join(filter(None, notes)))


def table_of(services: Services, item: Item) -> LakeTable:
    """Opens the table with no check. Only for code that reads metadata, or compares rows and returns none."""
    return services.lake(item.catalog).open(item)


def snapshot_of(table: LakeTable) -> LakeSnapshot:
    return scan.Snapshot(table)


def _as_input(item: Item, snapshot_id: int | None, upstream: Sequence[Provenance]) -> tuple[Provenance, ...]:
    name = str(item.table)
    own = Provenance(kind="item", name=name, id=item.id, snapshot_id=snapshot_id, imported_at=item.created_at)
    return with_upstream(own, upstream)


@dataclass
class LakeInput:
    """A snapshot in the lake."""

    reference: Reference
    context: ReadContext
    item: LiveItem
    upstream: tuple[Provenance, ...]
    snapshot_id: int | None
    columns: list[Column] = field(default_factory=list)
    snapshot: scan.Snapshot = field(init=False)

    def open(self, services: Services) -> None:
        table, reference, item = table_of(services, self.item), self.reference, self.item
        if table.snapshot_id != self.item.published.snapshot_id:
            # A commit since the read was authorised may have brought in rows that are under another contract.
            with services.control.reading() as db:
                item, (actor, action) = registry.live_item(db, item.id), (self.context.actor, self.context.action)
                contracts.check_use(actor, action, item.table, contracts.of_item(db, item), self.context.purpose)
                self.upstream = provenance_of(db, item)
        if (
            reference.item_id
            and isinstance(reference.version, int)
            and reference.version not in table.history.snapshots
        ):
            # A program may read on from the snapshot that it loaded, for as long as its files wait for readers.
            with services.control.reading() as db:
                document = retired.snapshot(db, item.id, reference.version)
            table = table.with_snapshot(document) if document else table
        self.snapshot = scan.Snapshot(table, reference.version)
        self.snapshot_id = self.snapshot.id
        if is_before_narrowing(item, table, self.snapshot.id):
            with services.control.reading() as db:
                why = f"That snapshot is from before {item.table} was changed to show less."
                securable = securables.dropped_or_not(db, item.id)
                access.check(db, self.context.actor, Privilege.MODIFY, securable, self.context.action, why)
        is_as_recorded = table.snapshot_id == item.published.snapshot_id
        shape = item.published.shape if is_as_recorded else (table.published() or item.published).shape
        self.columns = self.snapshot.columns(shape.stored_columns)
        if reference.numbered:
            self.columns.append(plain_column(ROW_INDEX, "long"))

    def scan(self, names: Sequence[str], comparisons: Sequence[Comparison] = ()) -> Iterator[pa.Table]:
        """Yields the rows that meet the comparisons, and perhaps others."""
        # The filter `ROW_INDEX > n` lets the scan skip the first n + 1 rows.
        skipped = [
            int(comparison.value) + 1
            for comparison in comparisons
            if (comparison.column, comparison.operator) == (ROW_INDEX, ">")
        ]
        return self.snapshot.read(names, self.snapshot.data_files(comparisons), max(skipped, default=0))

    @property
    def key(self) -> tuple[str, ...]:
        return self.item.published.shape.key

    @property
    def provenance(self) -> tuple[Provenance, ...]:
        return _as_input(self.item, self.snapshot_id, self.upstream)


@dataclass
class OriginInput:
    """A table at an origin. If `item` is set, that copy is being read at its origin, with its own columns, types and WHERE."""

    reference: Reference
    connection: Securable
    needs: list[access.Requirement]
    provenance: tuple[Provenance, ...]
    item: CopyItem | None = None
    columns: list[Column] = field(default_factory=list)
    key: tuple[str, ...] = ()
    predicate: Predicate | None = None
    relation: SourceTable = field(init=False)

    def open(self, session: SqlSession, *, needs_every_row: bool) -> None:
        item = self.item
        if item is None:
            self.relation = relation = session.describe(*self.reference.name[1:])
            if relation.row_security and needs_every_row:
                raise errors.row_security_refusal(f"{quote(relation.name)} has it switched on")
            self.columns = [relation.copied_column(column) for column in relation.columns]
            self.key = () if relation.has_children else relation.primary_key
            return
        source, shape = item.definition.source, item.published.shape
        self.relation = relation = session.describe(source.schema_name, source.table)
        if relation.row_security and not self.accepts_row_security:
            raise errors.row_security_refusal(f"{quote(relation.name)} has it switched on")
        now = {column.name: column for column in relation.columns}
        for old in (column.origin for column in shape.columns):
            new = now.get(old.name)
            if (
                not new
                or new.declared != old.declared
                or (new.number != old.number and relation.id == shape.relation_oid)
            ):
                raise RefusedError(
                    f"{item.table} cannot be read at its origin, where the column {quote(old.name)} has changed.",
                    f"Run: REFRESH TABLE {item.table}",
                )
        # An enum may have gained labels since the last refresh.
        self.columns = [
            column.but(origin=column.origin.but(labels=now[column.name].labels)) if column.origin.fixed_size else column
            for column in shape.stored_columns
        ]
        self.key, self.predicate = shape.key, item.definition.selection.predicate

    @property
    def accepts_row_security(self) -> bool:
        return self.item is not None and self.item.options.accepts_row_security

    @property
    def is_utf8(self) -> bool:
        return self.relation.encoding == "UTF8"

    @property
    def keeps_values(self) -> bool:
        """True if no value is changed on its way here, so that the origin may filter and compute with them."""
        return not self.transforms.steps and not any(column.policy in ("null", "clamp") for column in self.columns)

    @property
    def transforms(self) -> Transforms:
        return Transforms.of(self.item.definition) if self.item else Transforms()


Input = LakeInput | OriginInput


def access_point_of(db: Db, actor: Actor, name: tuple[str, ...]) -> Securable | None:
    """The connection or foreign table that a three-part name goes through, or None for a warehouse name.

    No privilege is checked.
    """
    holder = securables.find_by_name(db, actor.workspace, Kind.CONNECTION, name[0]) if len(name) == 3 else None
    if holder is None and len(name) == 3 and name[0] != WAREHOUSE:
        raise securables.missing(actor.workspace, Kind.CONNECTION, name[0])
    return foreign.table(db, holder, *name[1:]) if holder and holder.kind is Kind.FOREIGN_DATABASE else holder


def authorize_read(db: Db, context: ReadContext, table: Securable, item: Item) -> None:
    reason = access.check(db, context.actor, context.privilege, table, context.action)
    context.authorize_read(db, table, reason, contracts.of_item(db, item))


def resolve(db: Db, context: ReadContext, reference: Reference) -> Input:
    if access_point := access_point_of(db, context.actor, reference.name):
        return _federated(db, context, reference, access_point)
    table, item = registry.live(db, context.actor, table_name(reference.name), context.action)
    if reference.item_id not in (None, item.id):
        raise registry.gone()
    authorize_read(db, context, table, item)
    if reference.at_origin or (item.route == "origin" and reference.version is None):
        why = f"{item.table} is read at its origin."
        connection, needs = authorize_origin_read(db, context, item, why)
        return OriginInput(
            reference, connection, needs, _as_input(item, None, provenance_of(db, item)), copy_of(item, why)
        )
    return LakeInput(reference, context, item, provenance_of(db, item), None)


def already_read(db: Db, context: ReadContext, item_id: str, snapshot_id: int | None) -> LakeInput:
    """Authorises and records an input that a program says it has used for the table that it is writing."""
    table, item = registry.by_id(db, context.actor, item_id)
    authorize_read(db, context, table, item)
    return LakeInput(Reference((item.table.name,)), context, item, provenance_of(db, item), snapshot_id)


def copy_of(item: Item, why: str) -> CopyItem:
    """Only a copy can be read at its origin. `why` says why that is wanted."""
    if not isinstance(item, CopyItem):
        last = f"REFRESH TABLE {item.table}" if item.derivation else "write it again"
        hint = f"Refresh the stale copies upstream, then the tables made from them, then {last}. Or ask for freshness 'eventual'."
        raise RefusedError(f"{why} {item.table} has no origin to read instead.", hint)
    return item


def authorize_origin_read(
    db: Db, context: ReadContext, item: Item, why: str
) -> tuple[Securable, list[access.Requirement]]:
    """Checks that the reader may use the copy's connection. A refresh borrows the table owner's rights; a read does not."""
    connection, needs = foreign.resolve_source_connection(db, context.actor, copy_of(item, why).definition.source)
    for actor, privilege, securable in needs:
        access.check(db, actor, privilege, securable, context.action, why)
    return connection, needs


def _federated(db: Db, context: ReadContext, reference: Reference, access_point: Securable) -> OriginInput:
    actor, name = context.actor, dotted(*reference.name)
    connection, needs = foreign.resolve_connection(db, actor, access_point)
    if context.privilege is not Privilege.SELECT:
        # EXPORT cannot be granted on a connection, so for a table behind one it must be granted on the workspace.
        own = [(actor, context.privilege, access_point if access_point.is_foreign else actor.workspace)]
        # On a foreign table, that privilege takes the place of SELECT, which is `needs[0]`.
        needs = [*own, *(needs[1:] if access_point.is_foreign else needs)]
    reasons = [access.check(db, *need, context.action) for need in needs]
    terms = contracts.of_relation(db, connection.id, dotted(*reference.name[1:]))
    context.authorize_read(db, access_point, "; ".join(reasons), terms)
    if reference.version is not None:
        raise RefusedError(f"{name} is at an origin, which keeps no history.", "Query a copy of it.")
    address = connections.options_of(db, connection.id).address
    origin = Provenance(kind="origin", name=name, id=connection.id, address=address, imported_at=datetime.now(UTC))
    return OriginInput(reference, connection, needs, (origin,))


def check_again(db: Db, context: ReadContext, source: Input) -> None:
    """Raises if a read that is under way has lost a right, or if a contract no longer allows it."""
    actor, action = context.actor, context.action
    for need in source.needs if isinstance(source, OriginInput) else ():
        access.check(db, *need, action)
    if source.item:
        if (table := securables.by_id(db, source.item.id) or trash.securable(db, source.item.id)) is None:
            raise NotFoundError(f"{source.item.table} was purged while it was being read.")
        access.check(db, actor, context.privilege, table, action)
        contracts.check_use(actor, action, table, contracts.of_item(db, source.item), context.purpose)
    elif isinstance(source, OriginInput):
        terms = contracts.of_relation(db, source.connection.id, dotted(*source.reference.name[1:]))
        contracts.check_use(actor, action, dotted(*source.reference.name), terms, context.purpose)
