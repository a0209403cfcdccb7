"""Changes a copy's definition. The origin checks it now, and the next refresh applies it."""

from collections.abc import Callable

from carbon_ingest.control import access, registry, securables
from carbon_ingest.copying import rights, steps
from carbon_ingest.copying.drift import no_such_column
from carbon_ingest.copying.plan import Target
from carbon_ingest.door.handlers.copies import checked, copy_query
from carbon_ingest.door.session import Session
from carbon_ingest.items.run import Run
from carbon_ingest.model.access import Privilege
from carbon_ingest.model.copy import CopyDefinition, CopyOptions
from carbon_ingest.model.names import schema_name
from carbon_ingest.sql import statements as s

_ACTION = "ALTER TABLE"
# These let more of the origin in, on the owner's rights.
_OWNERS_OPTIONS = {"new_columns", "row_security"}


def set_schedule(session: Session, statement: s.SetSchedule) -> None:
    schedule = checked(statement.schedule)
    with session.control.transaction() as db:
        if statement.whole_schema:
            schema = registry.schema(db, session.actor, schema_name(statement.name), "ALTER SCHEMA")
            access.require(db, session.actor, Privilege.MODIFY, schema, "ALTER SCHEMA")
            securables.write(db, schema.id, rights.schema_copy_of(db, schema).but(schedule=schedule))
        else:
            _, item = registry.authorised(db, session.actor, session.table(statement.name), Privilege.MODIFY, _ACTION)
            rights.definition_of(item)
            registry.change(db, item.id, schedule=schedule)


def set_options(session: Session, statement: s.SetOptions) -> None:
    def changed(definition: CopyDefinition) -> CopyDefinition:
        stored = definition.options.model_dump()
        columns = {
            name: stored["columns"].get(name, {}) | each for name, each in statement.options.get("columns", {}).items()
        }
        if definition.options.keeps_deleted:
            # Under another strategy the default would be to apply deletes, and the archive would go unasked.
            stored["deletes"] = "keep"
        if statement.options.get("strategy") in ("auto", "full"):
            stored |= {"cursor": None, "lookback": None}
        return definition.but(
            options=CopyOptions(**stored | statement.options | {"columns": stored["columns"] | columns})
        )

    named = tuple(statement.options.get("columns", ()))
    _alter(session, statement.name, changed, owners_only=bool(_OWNERS_OPTIONS & set(statement.options)), columns=named)


def set_query(session: Session, statement: s.SetQuery) -> None:
    source, selection = copy_query(session, statement.query)
    _alter(
        session, statement.name, lambda definition: definition.but(source=source, selection=selection), owners_only=True
    )


def _alter(
    session: Session,
    name: s.Name,
    change: Callable[[CopyDefinition], CopyDefinition],
    *,
    owners_only: bool,
    columns: tuple[str, ...] = (),
) -> None:
    actor = session.actor
    with session.control.reading() as db:
        table, item = registry.live(db, actor, session.table(name), _ACTION)
        reason = access.check(db, actor, Privilege.MODIFY, table, _ACTION)
        if owners_only:
            reason = access.check(db, actor, Privilege.OWNERSHIP, table, _ACTION)
    with (
        Run.brief(session.planes, session.observer) as run,
        run.holding(item) as item,
        rights.owners_visits(session.planes, session.observer, actor, _ACTION, Privilege.MODIFY) as visit_for,
    ):
        definition = change(rights.definition_of(item))
        target = Target(table=item.table, definition=definition, item_id=item.id, is_new=False, full=True)
        plan = steps.plan_for(visit_for(table, item.but(definition=definition)), target)
        for column in set(columns) - {each.name for each in plan.shape.columns}:
            raise no_such_column(plan.relation, column)
        with session.control.transaction() as db:
            registry.change(db, item.id, definition=definition)
            access.record(db, actor, _ACTION, table, reason)
    session.observer.notice(f"The change to {item.table} takes effect at its next refresh.")
