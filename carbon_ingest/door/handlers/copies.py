"""Turns the statements that copy and refresh into orders, and runs or explains them."""

from typing import Any

from carbon_ingest.control import access, contracts, foreign, registry, securables
from carbon_ingest.control.database import Db
from carbon_ingest.copying import explain as explaining
from carbon_ingest.copying.rights import Rights, rights_of
from carbon_ingest.copying.steps import CopyRun
from carbon_ingest.door.handlers import derivations, queries
from carbon_ingest.door.session import Session
from carbon_ingest.errors import CarbonError, RefusedError, UsageError
from carbon_ingest.items.inputs import gate_of
from carbon_ingest.items.run import Run
from carbon_ingest.model.access import Kind, Privilege
from carbon_ingest.model.copy import CopyDefinition, CopyOptions, Order, Schedule, SchemaCopy, Selection, Source
from carbon_ingest.model.names import check_schema_name, schema_name, table_name
from carbon_ingest.model.result import RUN_COLUMNS, Result
from carbon_ingest.sql import pushdown
from carbon_ingest.sql import statements as s


def source_of(session: Session, name: s.Name) -> Source:
    with session.control.reading() as db:
        if (gate := gate_of(db, session.actor, name)) is None:
            raise _not_a_copy()
        connection, _ = foreign.way_to(db, session.actor, gate)
    source = Source(connection_id=connection.id, connection=name[0], schema_name=name[1], table=name[2])
    return source.but(foreign_table_id=gate.id) if gate.is_foreign else source


def _is_computed(session: Session, statement: s.CreateTableAs | s.CreateTableLike) -> bool:
    """A copy and the warehouse's own statement have one shape. Only what its source's first part names tells them apart."""
    if isinstance(statement, s.CreateTableLike):
        return not session.connection_in(statement.source, 3)
    found = pushdown.as_copy(statement.query)
    return not (found and session.connection_in(found.source, 3)) or _reads_warehouse(session, found)


def _query_of(session: Session, statement: s.Refresh) -> str | None:
    """What a refresh would compute, unless it is a copy's."""
    if statement.whole_schema:
        return None
    with session.control.reading() as db:
        table, item = registry.live(db, session.actor, session.table(statement.name), "REFRESH")
        access.check(db, session.actor, Privilege.MODIFY, table, "REFRESH")
    return item.derivation.query if item.derivation else None


def _reads_warehouse(session: Session, query: pushdown.CopyQuery) -> bool:
    """In a subquery, a name with no connection is the warehouse's if it has such a table, and otherwise the origin's."""
    with session.control.reading() as db:
        for name in map(table_name, query.unqualified):
            schema = securables.find(db, session.actor.workspace, Kind.SCHEMA, name.schema_name)
            if schema and securables.find(db, schema, Kind.TABLE, name.name):
                return True
    return False


def copy_query(session: Session, query: str) -> tuple[Source, Selection]:
    if (found := pushdown.as_copy(query)) and not _reads_warehouse(session, found):
        return source_of(session, found.source), found.selection
    raise _not_a_copy()


def _not_a_copy() -> RefusedError:
    return RefusedError(
        "A copy reads plain columns of one relation at an origin.",
        "Write SELECT { * [EXCEPT (...)] | column, ... } FROM connection.schema.table [WHERE ...].",
    )


def checked(schedule: Schedule | None) -> Schedule | None:
    if schedule:
        from carbon_ingest.orchestration.schedules import check_schedule

        check_schedule(schedule)
    return schedule


def order_of(session: Session, statement: s.Statement) -> Order:
    actor = session.actor
    who: dict[str, Any] = {"workspace": actor.workspace.name, "principal": actor.name, "via": actor.via}
    if isinstance(statement, s.Refresh):
        if statement.whole_schema:
            return Order(**who, schema_name=schema_name(statement.name), full=statement.full)
        name = session.table(statement.name)
        return Order(**who, schema_name=name.schema_name, table=name.name, full=statement.full)
    if not isinstance(statement, s.CopySchema | s.CreateTableAs | s.CreateTableLike):
        raise RefusedError("EXPLAIN shows the plan of a copy, a refresh or a query. This statement has none.")
    options, who["if_not_exists"] = CopyOptions(**statement.options), statement.if_not_exists
    if isinstance(statement, s.CopySchema):
        check_schema_name(schema_name(statement.name))
        return Order(
            **who, schema_name=schema_name(statement.name), schema_copy=_schema_copy(session, statement, options)
        )
    if isinstance(statement, s.CreateTableLike):
        if idle := set(statement.options) - {"columns", "position_deletes", "keep_snapshots", "contract"}:
            raise RefusedError(f"LIKE reads no rows, so {', '.join(sorted(idle))} would have no effect.", "Remove it.")
        source, selection = source_of(session, statement.source), Selection()
    else:
        source, selection = copy_query(session, statement.query)
        who["schedule"] = checked(statement.schedule)
    definition = CopyDefinition(
        source=source,
        selection=selection,
        options=options,
        partitioning=statement.partitioning,
        shape_only=isinstance(statement, s.CreateTableLike),
    )
    name = session.table(statement.name)
    return Order(**who, schema_name=name.schema_name, table=name.name, definition=definition)


def _schema_copy(session: Session, statement: s.CopySchema, options: CopyOptions) -> SchemaCopy:
    if len(statement.source) != 2:
        raise UsageError("COPY OF takes connection.schema.")
    if options.columns or options.key:
        raise RefusedError(
            "A key or a column's option belongs to one table.", "Set it there, with ALTER TABLE ... SET."
        )
    with session.control.reading() as db:
        connection = securables.get(db, session.actor.workspace, Kind.CONNECTION, statement.source[0])
    return SchemaCopy(
        connection_id=connection.id,
        connection=connection.name,
        schema_name=statement.source[1],
        include=statement.include,
        exclude=statement.exclude,
        options=options,
        schedule=checked(statement.schedule),
    )


def _may_see_rows(db: Db, session: Session, order: Order, rights: Rights) -> bool:
    """A failure can quote a row, which neither MODIFY alone nor the wrong purpose gives a right to."""
    target, held = rights.needs[-1][2], list(contracts.of_connection(db, rights.connection.id))
    if (new := order.definition or order.schema_copy) is None:
        items = [registry.item(db, target.id)] if order.table else registry.in_schema(db, target).values()
        held += contracts.binding([each for item in items for each in item.imports], contracts.attached(db))
    elif new.options.contract:
        held.append(contracts.terms_of(db, session.actor.workspace, new.options.contract))
    is_reader = rights.reader.id == rights.actor.id or access.allows(db, session.actor, Privilege.SELECT, target)
    return is_reader and contracts.permit(held, session.purpose)


def run(session: Session, statement: s.Statement) -> Result:
    if isinstance(statement, s.CreateTableAs | s.CreateTableLike) and _is_computed(session, statement):
        return derivations.create(session, statement, checked(getattr(statement, "schedule", None)))
    if isinstance(statement, s.Refresh) and _query_of(session, statement):
        return derivations.refresh(session, session.table(statement.name), full=statement.full)
    order = order_of(session, statement)
    # The run authorises again. Asking first spares a refused statement the start of Dagster.
    with session.control.reading() as db:
        rights = rights_of(db, order)
        rights.check(db)
        may_read = _may_see_rows(db, session, order, rights)
    finished = session.dagster().launch(order, session.observer)
    for error in (*finished.errors.values(), finished.error):
        if isinstance(error, CarbonError) and not may_read:
            error.withhold_detail()
    result = Result(
        RUN_COLUMNS,
        [
            (
                str(each.table),
                each.status,
                each.rows_read,
                each.snapshot_id,
                finished.run_id,
                round(each.seconds, 3),
                str(finished.errors.get(each.table, each.note)) or None,
            )
            for each in finished.outcomes
        ],
    )
    if finished.error:
        if isinstance(finished.error, CarbonError) and order.table is None and result.rows:
            finished.error.result = result
        raise finished.error
    return result


def explain(session: Session, statement: s.Explain) -> Result:
    inner = statement.statement
    if isinstance(inner, s.Select) or (isinstance(inner, s.CreateTableAs) and _is_computed(session, inner)):
        return queries.explain(session, inner.query)
    if isinstance(inner, s.Refresh) and (query := _query_of(session, inner)):
        return queries.explain(session, query)
    order = order_of(session, inner)
    with Run.brief(session.planes, session.observer) as brief:
        lines = explaining.explain(CopyRun(session.planes, brief.id, session.observer, order))
    return Result(("table", "topic", "plan"), lines)
