"""Settles an item that a run registered and did not finish. Doubt does not delete."""

from collections.abc import Iterable
from contextlib import suppress

from carbon_ingest.control import registry, runs, securables
from carbon_ingest.errors import ConflictError, StorageError
from carbon_ingest.items.run import Run
from carbon_ingest.lake import maintain
from carbon_ingest.model.item import Item, State


def settle(run: Run, item: Item) -> Item | None:
    """Asks the catalog that the item was registered in. Returns it live or in doubt, or None once it is removed.

    The caller holds its lease, and still does afterwards.
    """
    if item.state is State.LIVE:
        return item
    lake = run.planes.lake(item.catalog)
    with suppress(StorageError):
        table = lake.find(item.pointer, item.catalog_stamp)
        if table and table.item_id == item.id:
            if published := table.published():
                with run.control.transaction() as db:
                    runs.check_lease(db, item.id, run.id)
                    registry.forget_ranges(db, item.resume_key)
                    return registry.change(db, item.id, state=State.LIVE, published=published, location=table.location)
            if table.snapshot_id is None:
                with run.control.reading() as db:
                    runs.check_lease(db, item.id, run.id)
                    staged = [
                        part.path for each in registry.finished_ranges(db, item.resume_key) for part in each.parts
                    ]
                lake.drop(item)
                dropped, table = table, lake.find(item.pointer, item.catalog_stamp)
                if table is None:
                    with suppress(OSError):
                        maintain.sweep(dropped.iceberg.io, dropped.location, staged)
        if table is None:
            with run.control.transaction() as db:
                runs.check_lease(db, item.id, run.id)
                runs.release(db, item.id, run.id)
                securables.drop(db, item.id)
            return None
    with run.control.transaction() as db:
        runs.check_lease(db, item.id, run.id)
        return registry.change(db, item.id, state=State.IN_DOUBT)


def settle_abandoned(run: Run, items: Iterable[Item]) -> None:
    """Settles those that are unfinished and that no live run holds."""
    for item in items:
        if item.state is not State.LIVE and (held := run.take(item.id, wait=False)):
            with suppress(ConflictError):
                settle(run, held)
            run.release(item.id)
