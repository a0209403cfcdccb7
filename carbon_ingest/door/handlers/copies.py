"""Runs or explains the statements that copy and refresh."""

from carbon_ingest.control import access, contracts, registry
from carbon_ingest.control.database import Db
from carbon_ingest.copying import explain as explaining
from carbon_ingest.copying.rights import Rights, rights_of
from carbon_ingest.copying.steps import CopyRun
from carbon_ingest.door.handlers import derivations, queries
from carbon_ingest.door.orders import checked, is_computed, order_of
from carbon_ingest.door.session import Session
from carbon_ingest.errors import CarbonError
from carbon_ingest.items.run import Run
from carbon_ingest.model.access import Privilege
from carbon_ingest.model.copy import Order
from carbon_ingest.model.result import RUN_COLUMNS, Result
from carbon_ingest.sql import statements as s


def _query_of(session: Session, statement: s.Refresh) -> str | None:
    """What a refresh would compute, unless it is a copy's."""
    if statement.whole_schema:
        return None
    with session.control.reading() as db:
        table, item = registry.live(db, session.actor, session.table(statement.name), "REFRESH")
        access.check(db, session.actor, Privilege.MODIFY, table, "REFRESH")
    return item.derivation.query if item.derivation else None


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
    if isinstance(statement, s.CreateTableAs | s.CreateTableLike) and is_computed(session, statement):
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
    if isinstance(inner, s.Select) or (isinstance(inner, s.CreateTableAs) and is_computed(session, inner)):
        return queries.explain(session, inner.query)
    if isinstance(inner, s.Refresh) and (query := _query_of(session, inner)):
        return queries.explain(session, query)
    order = order_of(session, inner)
    with Run.brief(session.planes, session.observer) as brief:
        lines = explaining.explain(CopyRun(session.planes, brief.id, session.observer, order))
    return Result(("table", "topic", "plan"), lines)
