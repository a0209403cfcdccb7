"""Brings one table to one instant of its origin, with one commit or none."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import count
from typing import Any

from carbon_ingest.errors import RefusedError, TransientError, UnrepresentableError
from carbon_ingest.ingest import fanout, reconcile
from carbon_ingest.ingest.fanout import RangeDispatcher, RangeTasks
from carbon_ingest.ingest.method import StoredCopy
from carbon_ingest.ingest.plan import CopyPlan
from carbon_ingest.ingest.staging import Staging, finished_range
from carbon_ingest.ingest.table_plan import TablePlan, plan_table
from carbon_ingest.ingest.transfer import ReadStats, Transfer
from carbon_ingest.lake.compare import Difference
from carbon_ingest.lake.errors import using_files
from carbon_ingest.model.checkpoint import Checkpoint, DataFile, FinishedRange
from carbon_ingest.model.item import Item, Published
from carbon_ingest.model.names import quote
from carbon_ingest.model.outcome import Outcome, RowCounts, Status
from carbon_ingest.model.value import digest
from carbon_ingest.origins.errors import TypeTooNarrow
from carbon_ingest.origins.interface import OriginSnapshot
from carbon_ingest.origins.reads import Split
from carbon_ingest.runtime.origin_access import OriginAccess
from carbon_ingest.runtime.retries import MAX_ATTEMPTS, Backoff, with_retries
from carbon_ingest.tables import mass_deletes
from carbon_ingest.tables.mass_deletes import MassDelete
from carbon_ingest.tables.published_state import refuse_change_by_another_writer
from carbon_ingest.tables.writer import TableWriter


@dataclass(frozen=True)
class _Loaded:
    status: Status
    published: Published
    plan: TablePlan | None = None
    counts: RowCounts = field(default_factory=RowCounts)
    mass_delete: MassDelete | None = None


class TableLoader:
    """The caller holds the item's lease."""

    def __init__(
        self,
        origin_access: OriginAccess,
        plan: CopyPlan,
        item: Item,
        on_range: Callable[[FinishedRange], None],
        dispatcher: RangeDispatcher | None = None,
    ) -> None:
        self.access, self.run, self.item = origin_access, origin_access.run, item
        self.plan = plan
        """Replaced by each attempt, which decides the columns again."""
        self._on_range, self._dispatcher = on_range, dispatcher
        self._stats = ReadStats()
        self._staging = Staging(self.run, item)
        self._widened = self._staging.widened(plan)
        self._widenings = self._most_ranges_finished = 0

    def execute(self) -> Outcome:
        began = time.monotonic()
        with using_files(), TableWriter(self.run, self.item, files_to_keep=lambda: self._staging.paths) as writer:
            if writer.published and writer.table.has_run(self.run.id):
                # An earlier delivery of this step has committed already.
                loaded = _Loaded("refreshed", writer.published)
            else:
                loaded = self._load(writer)
        for name, values in self._stats.replaced.items():
            policy = next(column.policy for column in self.plan.shape.columns if column.name == name)
            became = "NULL" if policy == "null" else "the nearest bound, or NULL where there is none"
            self._say(f"{values:,} unrepresentable value{'' if values == 1 else 's'} in {quote(name)} became {became}.")
        return self._record(writer, loaded, began)

    def _say(self, text: str) -> None:
        self.run.observer.notice(f"{self.plan.target.table}: {text}")

    def _load(self, writer: TableWriter) -> _Loaded:
        if not self.plan.target.full:
            refuse_change_by_another_writer(self.item, writer.table)
        elif change := writer.table.change_by_another_writer(self.item.published):
            self._say(f"Replacing the work of another Iceberg writer, which {change}. History keeps it.")
        table = self.plan.target.table
        with reconcile.turn(self.access, self.plan, writer.published) as reconciles:
            return with_retries(
                self.access.settings,
                self.run.observer,
                lambda: self._attempt(writer, reconciles=reconciles),
                backoff=Backoff(
                    0.1, lambda error: f"{table}: {error.message} Trying again from the last finished range."
                ),
                progress=lambda: self._most_ranges_finished,
            )

    def _attempt(self, writer: TableWriter, *, reconciles: bool) -> _Loaded:
        """Reads and commits. It starts over if a column needs a wider type, and after workers have read their ranges."""
        checkpoint = writer.published.checkpoint if writer.published and not self.plan.target.full else None
        while True:
            self.access.reserve_readers(1)
            try:
                with self.access.origin.snapshot_to_commit(self.plan.request, checkpoint) as snapshot:
                    as_of = datetime.now(UTC)
                    read = self._read(snapshot, writer, reconciles=reconciles)
                if isinstance(read, TablePlan):
                    loaded = self._publish(writer, read)
                    return replace(loaded, published=loaded.published.but(as_of=as_of))
                # The snapshot has ended, so that none is held open while the workers read.
                self._wait_for_workers(read)
            except TypeTooNarrow as error:
                self._widen(error)
            except OSError:
                if not writer.table.renew_access():
                    raise
                raise TransientError(
                    "Storage refused the catalog's credentials, which has now given new ones."
                ) from None

    def _widen(self, error: TypeTooNarrow) -> None:
        if error.column_name:
            self._widenings += 1
            if self._widenings > len(self.plan.shape.columns) + MAX_ATTEMPTS:
                name = quote(error.column_name)
                raise UnrepresentableError(
                    f"The column {name} keeps outgrowing its type.", f"Set {name}.type to 'string'."
                )
        self._widened |= self.access.origin.widen(self.plan.request, error)

    def _read(self, snapshot: OriginSnapshot[Any], writer: TableWriter, *, reconciles: bool) -> TablePlan | RangeTasks:
        """Reads the table into the writer and returns its plan, or returns the ranges that workers should read first."""
        table, existing = writer.table, writer.table.data_files()
        stored = StoredCopy(writer.published, table, existing) if writer.published else None
        plan = plan_table(snapshot, self.plan.target, self.item, stored, self._widened, reconcile=reconciles)
        self.plan = plan.copy
        batch_bytes = self.access.settings.batch_bytes(plan.read.readers, len(plan.copy.shape.columns))
        write_spec = plan.copy.write_spec(table, batch_bytes, with_positions=plan.read.has_positions)
        # Each column's signature covers these two, and the finished ranges of a released version were named without them.
        shape = plan.copy.shape.model_dump_json(exclude={"columns": {"__all__": {"origin": {"type_name", "labels"}}}})
        layout = digest(write_spec.digest, table.snapshot_id, plan.copy.request.digest, shape)
        if plan.read.resume_facts:
            layout = digest(layout, *plan.read.resume_facts)
        if plan.read.method in ("replace", "reconcile"):
            plan = replace(plan, read=self._staging.resume(snapshot, plan.read, write_spec, layout))
        if plan.read.reused and not self._stats.rows_read:
            self._say(f"Resuming: {sum(done.rows for done in plan.read.reused):,} rows were already read.")
        writer.start(write_spec, existing)
        if plan.copy.definition.shape_only:
            return plan
        if self._dispatcher and (tasks := fanout.tasks_for(self.access.ticket, plan, layout)):
            return tasks
        ranges_finished = count(len(plan.read.reused) + 1)

        def on_finished(split: Split, data_files: list[DataFile], replaced: Counter[str]) -> None:
            done = finished_range(split, data_files, layout, replaced).but(widened=self._widened)
            self._staging.record(write_spec.location, done)
            self._most_ranges_finished = max(self._most_ranges_finished, next(ranges_finished))
            self._on_range(done)

        Transfer(snapshot, plan, writer, self._stats).run(on_finished)
        return plan

    def _wait_for_workers(self, tasks: RangeTasks) -> None:
        """Only once: the run itself reads whatever they leave."""
        dispatcher, self._dispatcher = self._dispatcher, None
        if dispatcher:
            self.access.release_readers()
            fanout.dispatch_ranges(self.run, dispatcher, tasks)
        finished = [done for done in self._staging.ranges() if done.range in tasks.ranges]
        self._stats.rows_read += sum(done.rows for done in finished)
        self._say(f"Workers read {len(finished)} of {len(tasks.ranges)} ranges.")

    def _publish(self, writer: TableWriter, plan: TablePlan) -> _Loaded:
        copy, read, before = plan.copy, plan.read, writer.published
        for notice in copy.notices:
            self._say(notice)
        if read.reason:
            self._say(f"Every row was read and compared, because {read.reason}.")
        checkpoint = Checkpoint(
            **{"epoch": copy.source.epoch, **read.state},
            run_id=self.run.id,
            reading=copy.request.digest,
            has_positions=read.has_positions and not plan.merges_by_key,
            reconciled=reconcile.recorded(copy, before, read),
        )
        if before and before.checkpoint and not copy.target.full and _needs_no_commit(writer, plan, before.checkpoint):
            if self._staging.paths:
                self._staging.keep_only([])
            writer.discard()
            return _Loaded("unchanged", before.but(shape=copy.shape, checkpoint=checkpoint), plan)
        counts, marked = writer.count_changes(copy.matching_key), self._stats.marked
        self._refuse_loss_of_kept_rows(plan, counts)
        counts = counts._replace(updated=counts.updated - marked, deleted=counts.deleted + marked)
        mass_delete = mass_deletes.check(
            writer, counts, has_key=bool(copy.matching_key), is_accepted=copy.target.accept_deletes
        )
        published = writer.commit(copy.shape, checkpoint, tag=mass_delete.tag if mass_delete else None)
        return _Loaded("refreshed", published, plan, counts, mass_delete)

    def _refuse_loss_of_kept_rows(self, plan: TablePlan, counts: RowCounts) -> None:
        target, keeps_deleted = plan.copy.target, plan.copy.definition.options.keeps_deleted
        is_at_risk = not plan.merges_by_key if keeps_deleted else self.item.has_kept_rows
        if is_at_risk and counts.deleted and not target.discard_kept_rows:
            to_keep = (
                "Copy them to another table first" if keeps_deleted else "To keep them, set the option deletes back"
            )
            raise RefusedError(
                f"{target.table} has kept deleted rows, which exist nowhere else, and this refresh would discard "
                f"up to {counts.deleted:,} of them. The table is intact.",
                f"{to_keep}. To let them go, run: REFRESH TABLE {target.table} FULL DISCARD KEPT ROWS",
            )

    def _record(self, writer: TableWriter, loaded: _Loaded, began: float) -> Outcome:
        status, plan = "copied" if self.plan.target.is_new else loaded.status, loaded.plan
        published, mass_delete = loaded.published, loaded.mass_delete
        writer.record(
            published,
            status,
            lambda item: item.refreshed(published).but(definition=self.plan.definition),
            release_lease=True,
        )
        if mass_delete:
            mass_delete.announce(self.run, self.item)
        return Outcome(
            table=self.plan.target.table,
            status=status,
            item_id=self.item.id,
            rows_read=self._stats.rows_read,
            counts=loaded.counts,
            snapshot_id=published.snapshot_id,
            seconds=time.monotonic() - began,
            note="; ".join(filter(None, [_note(plan) if plan else "", mass_delete.note if mass_delete else ""])),
            plan=tuple(plan.summary()) if plan else (),
        )


def _needs_no_commit(writer: TableWriter, plan: TablePlan, before: Checkpoint) -> bool:
    """True if the table already has these rows. If only their positions have changed, those are updated in place."""
    is_catch_up = plan.read.method == "catch up"
    have_positions = before.has_positions and (is_catch_up or writer.table.has_position_files(writer.existing_files))
    difference = writer.difference(existing_have_positions=have_positions)
    if difference is Difference.POSITIONS and is_catch_up and plan.read.positions_are_comparable:
        # Should the run die half way through this, the old checkpoint still finds every row that has moved.
        return writer.update_positions()
    return difference is Difference.NONE


def _note(plan: TablePlan) -> str:
    if plan.read.method == "reconcile":
        return "reconciled: rows and updates that the cursor cannot see were looked for"
    return f"read in full because {plan.read.reason}" if plan.read.reason else ""
