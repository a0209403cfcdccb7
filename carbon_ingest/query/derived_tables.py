"""Tables made of other tables, by SQL or by a program. `_finish` gives each one its inputs' provenance."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carbon_ingest.control import contracts, imports, origin_facts, registry, runs
from carbon_ingest.errors import CarbonError, RefusedError
from carbon_ingest.lake import schema as schemas
from carbon_ingest.lake.compare import Difference
from carbon_ingest.model import provenance, retention
from carbon_ingest.model.access import Actor
from carbon_ingest.model.arrow import arrow_schema
from carbon_ingest.model.changes import Append, Change, DeleteRows, Truncate
from carbon_ingest.model.checkpoint import DataFile, Shape
from carbon_ingest.model.copy import Partitioning
from carbon_ingest.model.item import Item, LiveItem, import_of
from carbon_ingest.model.names import TableName, namespace, quote
from carbon_ingest.model.outcome import Outcome, RowCounts, Status
from carbon_ingest.model.provenance import Provenance
from carbon_ingest.model.relation import Column
from carbon_ingest.model.value import new_id
from carbon_ingest.query.execution import QueryResult
from carbon_ingest.query.inputs import LakeInput
from carbon_ingest.runtime import openlineage
from carbon_ingest.runtime.retries import with_retries
from carbon_ingest.runtime.run import Run
from carbon_ingest.tables import mass_deletes
from carbon_ingest.tables.mass_deletes import MassDelete
from carbon_ingest.tables.published_state import refuse_change_by_another_writer
from carbon_ingest.tables.recovery import resolve_pending
from carbon_ingest.tables.registration import register
from carbon_ingest.tables.writer import TableWriter


@dataclass(frozen=True)
class WriteRequest:
    """The rows for a table, and what to record of how they were made."""

    query_result: QueryResult
    describe: Callable[[Item], Item] = lambda item: item
    """Sets the item's fields that say how it is made, such as its query."""
    key: tuple[str, ...] | None = None
    """The key that the rows must have. If None, they inherit an input's key, provided that it is still unique."""
    shape_only: bool = False
    is_edit: bool = False
    """The query's first input is then the table itself."""
    takes_values: bool = True
    """False for an edit in which other tables only chose the rows."""


@dataclass(frozen=True)
class WriteResult:
    status: Status
    item: LiveItem
    counts: RowCounts = field(default_factory=RowCounts)
    note: str = ""

    def outcome(self, seconds: float) -> Outcome:
        published = self.item.published
        return Outcome(
            table=self.item.table,
            status=self.status,
            item_id=self.item.id,
            rows_read=0 if self.status == "skipped" else published.rows,
            snapshot_id=published.snapshot_id,
            counts=self.counts,
            seconds=seconds,
            note=self.note,
        )


def tracked(run: Run, lineage_job: str, write: Callable[[], WriteResult]) -> WriteResult:
    """Tells OpenLineage of a write, and starts it again if DDL at an origin interrupts its query."""
    openlineage.started(run.services, lineage_job, run.id)
    try:
        written = with_retries(run.services.settings, run.observer, write)
    except BaseException as error:
        openlineage.ended(run.services, lineage_job, run.id, (), error)
        raise
    openlineage.ended(run.services, lineage_job, run.id, [] if written.status == "skipped" else [written.item.id], None)
    return written


def _columns(request: WriteRequest) -> tuple[Column, ...]:
    columns = request.query_result.columns
    names = Counter(column.name for column in columns)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise RefusedError(f"There are two columns called {quote(repeated[0])}.", "Give one of them an alias.")
    if absent := [name for name in request.key or () if name not in names]:
        raise RefusedError(f"The key names {quote(absent[0])}, which the rows do not have.")
    return tuple(column.but(origin=column.origin.but(number=number)) for number, column in enumerate(columns, 1))


def _start(writer: TableWriter, columns: Sequence[Column] | None = None) -> None:
    """With `columns`, the table takes these in place of its own."""
    write_spec = writer.table.write_spec(writer.run.services.settings.batch_bytes(2))
    writer.start(write_spec if columns is None else replace(write_spec, schema=writer.table.reshaped(columns)))


def _replace_rows(writer: TableWriter, request: WriteRequest, columns: tuple[Column, ...]) -> Shape:
    """Puts the request's rows in place of the table's, and finds their key."""
    writer.apply(chain([Truncate()], map(Append, request.query_result.tables)), encode_in_background=True)
    if request.key is None:
        key = next(filter(writer.is_unique, request.query_result.keys), ())
    elif (key := request.key) and not writer.is_unique(key):
        raise RefusedError(f"The key ({', '.join(map(quote, key))}) repeats or has a NULL. Nothing was written.")
    return Shape(relation_oid=0, columns=columns, key=key)


def _record_sources(
    writer: TableWriter, request: WriteRequest, sources: Sequence[Provenance], counts: RowCounts
) -> None:
    """Passes on the inputs' provenance, which carries their contracts. It refuses to mix rows that must be erased with others.

    It comes before the commit: should the run die after that, the rows must not be there without their provenance.
    """
    run, item = writer.run, writer.item
    keys = [import_of(source, item.created_at).source for source in sources if source.has_rows]
    inputs = [read for read in request.query_result.inputs if not (read.item and read.item.id == item.id)]
    at_origins = {
        import_of(source, item.created_at).source
        for read in inputs
        if not (isinstance(read, LakeInput) and read.snapshot_id)
        for source in read.provenance
        if source.kind == "origin"
    }
    adds_rows = counts.inserted if request.is_edit else writer.appended_rows
    row_sources = retention.with_write_from(item, keys) if adds_rows else retention.row_sources(item)
    with run.control.transaction() as db:
        runs.check_lease(db, item.id, run.id)
        stored = registry.item(db, item.id)
        changed = stored.but(provenance=provenance.merged(item.id, item.provenance, sources), row_sources=row_sources)
        contracts.refuse_mixing(db, stored, changed)
        if adds_rows and keys:
            contracts.refuse_newly_bound(db, stored, at_origins)
            # What is made from a table that may have the user's own rows may have them too.
            if any(contracts.may_have_own_rows(db, read.item) for read in inputs if read.item):
                changed = changed.but(row_sources=retention.with_write_from(changed, ()))
        origin_facts.note_stored(db, at_origins)
        imports.record(db, registry.save(db, changed))


def _finish(
    writer: TableWriter,
    shape: Shape,
    request: WriteRequest,
    counts: RowCounts | None,
    mass_delete: MassDelete | None = None,
) -> WriteResult:
    """Commits, unless there are no `counts` because the rows are unchanged."""
    item, target = writer.item, request.query_result.inputs[0] if request.is_edit else None
    sources = [source for read in request.query_result.inputs if read is not target for source in read.provenance]
    if request.shape_only or not request.takes_values:
        sources = [source.but(has_rows=False) for source in sources]
    _record_sources(writer, request, sources, counts or RowCounts())
    status: Status
    if counts is None and writer.published:
        writer.discard()
        status, published = "unchanged", writer.published
    else:
        status = "refreshed" if item.published else "created"
        published = writer.commit(shape, tag=mass_delete.tag if mass_delete else None, is_edited=request.is_edit)
    # After an edit, the rows that it left alone still come from the earlier inputs.
    earlier = [source for source in item.inputs if source.has_rows and request.is_edit]
    inputs = provenance.merged(item.id, [source for source in sources if source.read_by is None], earlier)
    published = published.but(as_of=datetime.now(UTC))

    def described(stored: Item) -> Item:
        return request.describe(stored if request.is_edit else stored.refreshed(published)).but(inputs=inputs)

    live = writer.record(published, status, described)
    if mass_delete:
        mass_delete.announce(writer.run, item)
    return WriteResult(status, live, counts or RowCounts(), mass_delete.note if mass_delete else "")


def create(
    run: Run,
    actor: Actor,
    name: TableName,
    request: WriteRequest,
    partitioning: Sequence[Partitioning],
    contract: str | None,
) -> WriteResult:
    """Creates the table. If its name is taken, the result has the status 'skipped' and the item that has it."""
    columns = _columns(request)
    if absent := {field.column for field in partitioning} - {column.name for column in columns}:
        raise RefusedError(f"PARTITIONED BY names {quote(min(absent))}, which the query does not have.")
    schemas.partition_spec(schemas.build(columns), partitioning)
    catalog, workspace = run.services.settings.catalog, actor.workspace.name
    lake = run.services.lake(catalog)
    new_item = Item(
        id="",
        workspace=workspace,
        table=name,
        catalog=catalog,
        catalog_stamp=lake.prepare(namespace(workspace, name.schema_name)),
        definition=None,
        resume_key=new_id(),
        created_at=datetime.now(UTC),
    )
    item, is_ours = register(run, actor, request.describe(new_item), contract)
    if isinstance(item, LiveItem) and not is_ours:
        return WriteResult("skipped", item)
    try:
        table = lake.create(item, columns, partitioning)
        for notice in schemas.engine_notices(columns, "For that engine, select {}::text."):
            run.observer.notice(f"{name}: {notice}")
        with TableWriter(run, item, table) as writer:
            _start(writer)
            shape = _replace_rows(writer, request, columns)
            return _finish(writer, shape, request, RowCounts(inserted=writer.appended_rows))
    except BaseException:
        with suppress(CarbonError):
            resolve_pending(run, item)
        raise
    finally:
        run.release(item.id)


def rewrite(run: Run, item: Item, request: WriteRequest, *, full: bool = False) -> WriteResult:
    """Replaces every row, in one commit, or none if they are the same. The caller holds the lease."""
    columns = _columns(request)
    with TableWriter(run, item) as writer:
        if not full:
            refuse_change_by_another_writer(item, writer.table)
        _start(writer, columns)
        shape, before = _replace_rows(writer, request, columns), writer.published
        is_comparable = before is not None and not full and before.shape == shape
        if is_comparable and writer.difference() is Difference.NONE:
            return _finish(writer, shape, request, None)
        key = shape.key if before and before.shape.key == shape.key else ()
        counts = writer.count_changes(key)
        return _finish(
            writer, shape, request, counts, mass_deletes.check(writer, counts, has_key=bool(key), is_accepted=True)
        )


def edit(run: Run, item: LiveItem, query_result: QueryResult, target: LakeInput, verb: str) -> WriteResult:
    """Applies a MERGE, UPDATE or DELETE in one commit, and counts its actions. The caller holds the lease.

    Each row of the query's result has a row id, an action, and the new values.
    """
    counts = Counter[str]()
    with TableWriter(run, item, target.snapshot.table) as writer:
        refuse_change_by_another_writer(item, writer.table)
        published = writer.published or item.published
        shape = published.shape
        _start(writer)
        writer.apply(_edits(query_result.tables, shape, writer.existing_files, counts))
        if verb == "DELETE":
            counts["DELETE"] = writer.deleted_rows
        elif writer.deleted_rows < counts["UPDATE"] + counts["DELETE"]:
            raise RefusedError(
                "A row of the table matches several rows of the source. Nothing was changed.", "Make the source unique."
            )
        if not writer.deleted_rows and not writer.appended_rows:
            return WriteResult("unchanged", item.but(published=published))
        if shape.key and writer.appended_rows and not writer.is_unique(shape.key):
            run.observer.notice(f"{item.table} no longer has a key: ({', '.join(shape.key)}) repeats or has a NULL.")
            shape = shape.but(key=())
        takes_values = query_result.takes_values and bool(writer.appended_rows)
        request = WriteRequest(query_result, _mark_edited, is_edit=True, takes_values=takes_values)
        return _finish(writer, shape, request, RowCounts(counts["INSERT"], counts["UPDATE"], counts["DELETE"]))


def _mark_edited(item: Item) -> Item:
    return item.but(derivation=item.derivation.but(edited=True)) if item.derivation else item


def _edits(
    tables: Iterable[pa.Table], shape: Shape, data_files: Sequence[DataFile], counts: Counter[str]
) -> Iterator[Change]:
    """An update is a delete and an append. A row id is the number of its file, then 32 bits for its row there."""
    for rows in tables:
        actions = rows.column(1)
        counts.update({action["values"]: action["counts"] for action in pc.value_counts(actions).to_pylist()})
        ids = rows.column(0).filter(pc.is_in(actions, pa.array(["UPDATE", "DELETE"]))).to_numpy()
        yield DeleteRows(
            {data_files[number].path: ids[ids >> 32 == number] & 0xFFFFFFFF for number in np.unique(ids >> 32)}
        )
        if rows.num_columns > 2:
            new_values = rows.filter(pc.is_in(actions, pa.array(["UPDATE", "INSERT"]))).columns[2:]
            for column, values in zip(shape.columns, new_values, strict=True):
                if column.required and values.null_count:
                    raise RefusedError(f"The column {quote(column.name)} is NOT NULL. Nothing was changed.")
            yield Append(pa.Table.from_arrays(new_values, schema=arrow_schema(shape.columns)))
