"""Tables that the warehouse writes itself. They are registered, merged and committed as copies are."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carbon_ingest.control import registry, runs
from carbon_ingest.copying.phantoms import settle
from carbon_ingest.copying.registration import register
from carbon_ingest.errors import CarbonError, RefusedError
from carbon_ingest.items import upkeep
from carbon_ingest.items.inputs import Stored
from carbon_ingest.items.queries import Answer
from carbon_ingest.items.run import Run
from carbon_ingest.lake import files, merge
from carbon_ingest.lake import schema as schemas
from carbon_ingest.lake.draft import Draft
from carbon_ingest.lake.table import Commit, LakeTable
from carbon_ingest.model.access import Actor
from carbon_ingest.model.checkpoint import Shape
from carbon_ingest.model.copy import Partitioning
from carbon_ingest.model.item import Item, Published, State
from carbon_ingest.model.names import TableName, namespace, quote
from carbon_ingest.model.value import new_id


@contextmanager
def _drafting(run: Run, table: LakeTable) -> Iterator[Draft]:
    draft = Draft(
        table.layout(run.planes.batch_bytes(2)), run.planes.settings.memory_limit, run.planes.scratch, table.parts()
    )
    try:
        yield draft
    except BaseException:
        with suppress(OSError):
            files.delete(draft.layout.io, draft.layout.written)
        raise


def _publish(run: Run, item: Item, table: LakeTable, draft: Draft, shape: Shape, answer: Answer) -> Published:
    # Before the commit: should the run die after it, the rows must not be there without their provenance.
    with run.control.transaction() as db:
        runs.check_lease(db, item.id, run.id)
        inputs = {
            (each.kind, each.id, each.name): each
            for each in (*item.provenance, *answer.provenance)
            if each.id != item.id
        }
        registry.change(db, item.id, provenance=tuple(inputs.values()))
    contents = merge.arrange(draft, run.pause, position_deletes=upkeep.options_of(item).position_deletes)
    return upkeep.publish(run, item, table, Commit(run.id, draft.layout, contents, shape, None))


def _record(run: Run, item: Item, published: Published) -> Published:
    with run.control.transaction() as db:
        if runs.holder(db, item.id)[0] == run.id:
            registry.change(db, item.id, state=State.LIVE, published=published)
    return published


def create(
    run: Run, actor: Actor, name: TableName, answer: Answer, partitioning: Sequence[Partitioning]
) -> Published | Item:
    """Returns the item that already has the name, if one does."""
    columns = [column.but(origin=column.origin.but(number=number)) for number, column in enumerate(answer.columns, 1)]
    names = Counter(column.name for column in columns)
    for twice in (each for each, count in names.items() if count > 1):
        raise RefusedError(f"The query has two columns called {quote(twice)}.", "Give one of them an alias.")
    for field in (each for each in partitioning if each.column not in names):
        raise RefusedError(f"PARTITIONED BY names {quote(field.column)}, which the query does not have.")
    schemas.partition_spec(schemas.build(columns), partitioning)
    catalog = run.planes.settings.catalog
    lake = run.planes.lake(catalog)
    stamp, workspace = lake.prepare(namespace(actor.workspace.name, name.schema_name)), actor.workspace.name
    blank = Item(
        id="",
        workspace=workspace,
        table=name,
        catalog=catalog,
        catalog_stamp=stamp,
        definition=None,
        resume_key=new_id(),
        created_at=datetime.now(UTC),
    )
    item, is_ours = register(run, actor, blank)
    if not is_ours:
        return item
    try:
        table = lake.create(item, columns, partitioning)
        with _drafting(run, table) as draft:
            writer = files.Writer(draft.layout)
            for rows in answer.tables:
                run.pause()
                writer.write(rows)
            draft.added += writer.close()
            published = _publish(run, item, table, draft, Shape(relation_oid=0, columns=tuple(columns)), answer)
        return _record(run, item, published)
    except BaseException:
        with suppress(CarbonError):
            settle(run, item)
        raise
    finally:
        run.release(item.id)


def change(run: Run, item: Item, answer: Answer, target: Stored, *, repeats_allowed: bool) -> tuple[Counter[str], int]:
    """Applies rows of id, action and new values, in one commit. The caller holds the lease."""
    table, counts = target.snapshot.table, Counter[str]()
    upkeep.refuse_foreign_change(item, table)
    published = upkeep.current(item, table)
    assert published is not None
    with _drafting(run, table) as draft:
        writer = files.Writer(draft.layout)
        for rows in answer.tables:
            run.pause()
            actions = rows.column(1)
            counts.update({each["values"]: each["counts"] for each in pc.value_counts(actions).to_pylist()})
            going = rows.column(0).filter(pc.is_in(actions, pa.array(["UPDATE", "DELETE"]))).to_numpy()
            for index in np.unique(going >> 32):
                draft.doom(draft.held[index], files.bitmap(going[going >> 32 == index] & 0xFFFFFFFF))
            if rows.num_columns > 2:
                coming = rows.filter(pc.is_in(actions, pa.array(["UPDATE", "INSERT"])))
                for column, values in zip(published.shape.columns, coming.columns[2:], strict=True):
                    if column.required and values.null_count:
                        raise RefusedError(f"The column {quote(column.name)} is NOT NULL. Nothing was changed.")
                writer.write(pa.Table.from_arrays(coming.columns[2:], schema=draft.layout.arrow))
        draft.added += writer.close()
        doomed = sum(map(len, draft.doomed.values()))
        if repeats_allowed:
            counts["DELETE"] = doomed
        elif doomed < counts["UPDATE"] + counts["DELETE"]:
            raise RefusedError(
                "A row of the table matches several rows of the source. Nothing was changed.", "Make the source unique."
            )
        if not doomed and not draft.added:
            return counts, published.snapshot_id
        published = _publish(run, item, table, draft, published.shape, answer)
    return counts, _record(run, item, published).snapshot_id
