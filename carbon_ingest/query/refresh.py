"""Refreshes a derived table: runs its query again with its owner's rights, and commits if the rows differ."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

from carbon_ingest.compiler.query import Query
from carbon_ingest.control import access, contracts, principals, registry
from carbon_ingest.control.database import Db
from carbon_ingest.errors import CarbonError, RefusedError
from carbon_ingest.model.access import Actor, Privilege, Securable
from carbon_ingest.model.item import DerivedItem, LastRun
from carbon_ingest.model.observer import Observer
from carbon_ingest.query import derived_tables
from carbon_ingest.query.derived_tables import WriteRequest, WriteResult
from carbon_ingest.query.execution import QueryResult, explained, store_query
from carbon_ingest.query.inputs import ReadContext
from carbon_ingest.runtime.run import Run
from carbon_ingest.runtime.services import Services
from carbon_ingest.sql.trees import ParsedSql


@dataclass(frozen=True)
class DerivedRefresh:
    """A refresh that has been authorised."""

    item: DerivedItem
    actor: Actor
    owner: Actor
    purpose: str | None
    """The caller's. Without one, the query reads for the purpose that it had last time."""
    full: bool
    is_scheduled: bool = False


def authorize(
    db: Db,
    actor: Actor,
    table: Securable,
    item: DerivedItem,
    purpose: str | None,
    *,
    full: bool,
    action: str = "REFRESH",
) -> DerivedRefresh:
    access.require(db, actor, Privilege.MODIFY, table, action)
    contracts.check_in_force(actor, action, table, contracts.of_item(db, item))
    return DerivedRefresh(item, actor, principals.owner_of(db, table, actor), purpose, full)


def _query_of(plan: DerivedRefresh, item: DerivedItem) -> tuple[ReadContext, Query]:
    if item.derivation.edited and not plan.full:
        raise RefusedError(
            f"{item.table} has been changed by MERGE, UPDATE or DELETE, and computing it again would undo that.",
            f"To do so all the same, run: REFRESH TABLE {item.table} FULL",
        )
    derivation = item.derivation
    context = ReadContext(
        plan.owner, plan.purpose or derivation.purpose, needs_every_row=derivation.row_security == "refuse"
    )
    return context, Query(ParsedSql.of(derivation.query).tree)


def explain(services: Services, observer: Observer, plan: DerivedRefresh) -> list[tuple[str, str, str]]:
    context, query = _query_of(plan, plan.item)
    return explained(services, observer, replace(context, action="EXPLAIN"), query)


def refresh(run: Run, plan: DerivedRefresh) -> WriteResult:
    with run.leasing(plan.item) as item:
        if plan.is_scheduled and item.is_paused:
            return WriteResult("skipped", item, note="its schedule is paused")
        context, query = _query_of(plan, item)
        derivation = item.derivation.but(purpose=context.purpose, edited=False)

        def store(rows: QueryResult) -> WriteResult:
            request = WriteRequest(rows, lambda stored: stored.but(derivation=derivation))
            return derived_tables.rewrite(run, item, request, full=plan.full)

        try:
            return store_query(run, context, query, store)
        except CarbonError as error:
            with run.control.transaction() as db:
                failure = LastRun(run_id=run.id, at=datetime.now(UTC), status="failed", error=error.public)
                registry.save(db, registry.item(db, item.id).but(last_run=failure))
            # The detail can quote a row of an input. Only the owner, for that purpose, is known to have a right to it.
            error.may_show_detail = plan.owner.id == plan.actor.id and plan.purpose == derivation.purpose
            raise
