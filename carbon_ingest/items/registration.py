"""Registers a new item as pending, which locks its name."""

from carbon_ingest.control import access, contracts, registry, runs, securables
from carbon_ingest.errors import AlreadyExistsError, OutcomeUnknownError
from carbon_ingest.items.phantoms import settle
from carbon_ingest.items.run import Run
from carbon_ingest.model.access import Actor, Kind, Privilege
from carbon_ingest.model.item import Item, State


def register(run: Run, owner: Actor, blank: Item, contract: str | None) -> tuple[Item, bool]:
    """The item that has the name, and whether it is this run's to write. `blank` is the new one, but for its id."""
    name, lake = blank.table, run.planes.lake(blank.catalog)
    while True:
        occupied = lake.find(blank.pointer, blank.catalog_stamp)
        with run.control.transaction() as db:
            schema = securables.get(db, owner.workspace, Kind.SCHEMA, name.schema_name)
            found = registry.find(db, schema, name.name)
            if found is None and occupied is None:
                reason = access.check(db, owner, Privilege.CREATE_TABLE, schema, "CREATE TABLE")
                table = securables.create(db, schema, Kind.TABLE, name.name, owner.id)
                item = blank.but(id=table.id, location=registry.staged_location(db, blank.resume_key))
                securables.write(db, item.id, item)
                runs.lease(db, item.id, run.id)
                access.record(db, owner, "CREATE TABLE", table, f"{reason}; run {run.id}")
                if contract:
                    contracts.attach(db, owner, contract, table)
                return item, True
        if found is None:
            if lake.find(blank.pointer, blank.catalog_stamp) is None:
                continue
            raise AlreadyExistsError(
                f"The catalog has a table {'.'.join(blank.pointer)} that was not made here.",
                "Choose another name, or drop it there.",
            )
        if found[1].state is State.LIVE:
            return found[1], False
        held = run.take(found[1].id)
        settled = settle(run, held) if held else None
        if (
            held
            and settled
            and held.state is not State.LIVE
            and (settled.state, settled.resume_key) == (State.LIVE, blank.resume_key)
        ):
            if contract:
                with run.control.transaction() as db:
                    contracts.attach(db, owner, contract, registry.by_id(db, owner, settled.id)[0])
            return settled, True  # Our own earlier run committed and died. This one catches up on it.
        if settled:
            run.release(settled.id)
        if settled and settled.state is State.IN_DOUBT:
            raise OutcomeUnknownError(
                f"An earlier copy into {name} is in doubt: its catalog does not say whether it exists.",
                "Nothing was deleted. Run the statement again once that catalog answers.",
            )
