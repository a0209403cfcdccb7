"""Statements and requests that make a table from other tables, or change its rows."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from carbon_ingest.compiler.query import Query
from carbon_ingest.control import access, contracts, registry
from carbon_ingest.errors import AlreadyExistsError, RefusedError
from carbon_ingest.model.access import Privilege, Securable
from carbon_ingest.model.item import CopyItem, Derivation, LiveItem, WritingProgram, WrittenItem
from carbon_ingest.model.names import TableName, always_quoted
from carbon_ingest.model.outcome import as_result
from carbon_ingest.model.result import Result
from carbon_ingest.query import derived_tables, inputs, requests
from carbon_ingest.query.arrow_input import as_table_input
from carbon_ingest.query.derived_tables import WriteRequest, WriteResult
from carbon_ingest.query.execution import QueryResult, store_query
from carbon_ingest.query.inputs import LakeInput, ReadContext
from carbon_ingest.runtime.run import Run
from carbon_ingest.sql import statements as s
from carbon_ingest.sql.parser import parse_name
from carbon_ingest.sql.trees import ParsedSql
from carbon_ingest.statements.handlers.consumers import label
from carbon_ingest.statements.session import Session
from carbon_ingest.tables.descriptor import describe


@dataclass(frozen=True)
class NewDerivedTable:
    name: TableName
    query: ParsedSql
    statement: s.CreateTableAs | s.CreateTableLike


def _write(session: Session, name: TableName, work: Callable[[Run], WriteResult]) -> tuple[str, WriteResult]:
    """Does the work as a run that OpenLineage and Dagster are told of. Returns the run's id too."""
    with Run.ad_hoc(session.services, session.observer) as run:
        written = derived_tables.tracked(run, f"{session.actor.workspace.name}.{name}", lambda: work(run))
    if written.status != "skipped":
        session.dagster().announce(written.item, changed=written.status != "unchanged")
    return run.id, written


def _context(session: Session, row_security: str) -> ReadContext:
    return ReadContext(session.actor, session.purpose, needs_every_row=row_security == "refuse")


def _live_table(session: Session, name: TableName) -> tuple[Securable, LiveItem] | None:
    with session.control.reading() as db:
        return registry.find_live(db, registry.schema(db, session.actor, name.schema_name, "CREATE TABLE"), name.name)


def _check_may_create(session: Session, name: TableName) -> None:
    with session.control.reading() as db:
        schema = registry.schema(db, session.actor, name.schema_name, "CREATE TABLE")
        access.check(db, session.actor, Privilege.CREATE_TABLE, schema, "CREATE TABLE")


def prepare_create(session: Session, statement: s.CreateTableAs | s.CreateTableLike) -> NewDerivedTable:
    if useless := set(statement.options) - {"contract", "row_security"}:
        raise RefusedError(
            f"The option {min(useless)} is for copies, and this table is computed.",
            "A copy is SELECT { * [EXCEPT (...)] | column, ... } FROM connection.schema.table [WHERE ...].",
        )
    if isinstance(statement, s.CreateTableAs):
        return NewDerivedTable(session.table(statement.name), statement.query, statement)
    no_rows = ParsedSql.of(f"SELECT * FROM {'.'.join(map(always_quoted, statement.source))} LIMIT 0")
    return NewDerivedTable(session.table(statement.name), no_rows, statement)


def create(session: Session, table: NewDerivedTable) -> Result:
    statement, began = table.statement, time.monotonic()
    row_security = (
        statement.options.get("row_security", "refuse") if isinstance(statement, s.CreateTableAs) else "accept"
    )
    _check_may_create(session, table.name)

    def request_for(rows: QueryResult) -> WriteRequest:
        if isinstance(statement, s.CreateTableLike):
            return WriteRequest(replace(rows, columns=rows.inputs[0].columns), shape_only=True)
        derivation = Derivation(
            query=table.query.text,
            partitioning=statement.partitioning,
            purpose=session.purpose,
            row_security=row_security,
        )
        return WriteRequest(rows, lambda item: item.but(derivation=derivation, schedule=statement.schedule))

    def store(run: Run, rows: QueryResult) -> WriteResult:
        partitioning, contract = statement.partitioning, statement.options.get("contract")
        return derived_tables.create(run, session.actor, table.name, request_for(rows), partitioning, contract)

    def work(run: Run) -> WriteResult:
        if found := _live_table(session, table.name):
            written = WriteResult("skipped", found[1])
        else:
            written = store_query(run, _context(session, row_security), Query(table.query.tree), partial(store, run))
        if written.status == "skipped" and not statement.if_not_exists:
            raise registry.exists(written.item)
        return written

    run_id, written = _write(session, table.name, work)
    return as_result(run_id, [written.outcome(time.monotonic() - began)])


def change(session: Session, statement: s.ChangeRows) -> Result:
    """MERGE, UPDATE and DELETE."""
    query = Query(statement.change.tree)
    name = session.table(query.references[0].name)
    with session.control.transaction() as db:
        _, item = registry.authorised(db, session.actor, name, Privilege.MODIFY, query.verb)
    if isinstance(item, CopyItem):
        raise RefusedError(
            f"{item.table} is a copy: only its refresh writes to it.",
            f"Change the origin, or work on a table of your own: CREATE TABLE mine AS SELECT * FROM {item.table}",
        )

    def store(run: Run, leased: LiveItem, rows: QueryResult) -> WriteResult:
        target = rows.inputs[0]
        if not isinstance(target, LakeInput) or target.item.id != leased.id:
            raise registry.gone()
        return derived_tables.edit(run, leased, rows, target, query.verb)

    def work(run: Run) -> WriteResult:
        with run.leasing(item) as leased:
            context = _context(session, leased.derivation.row_security if leased.derivation else "refuse")
            return store_query(run, context, query, partial(store, run, leased))

    _, written = _write(session, item.table, work)
    return Result.of(table=str(item.table), **written.counts._asdict(), snapshot_id=written.item.published.snapshot_id)


def write(session: Session, request: requests.WriteItem) -> Result:
    """It replaces only a table that a program wrote, so that a mistyped name cannot destroy a copy or a derived table."""
    actor, name = session.actor, session.table(parse_name(request.item))
    program = WritingProgram(consumer=label(request.consumer), assets=request.assets)
    columns, tables = as_table_input(request.rows)
    if not (found := _live_table(session, name)):
        _check_may_create(session, name)
    with session.control.transaction() as db:
        if found:
            access.require(db, actor, Privilege.MODIFY, found[0], "WRITE")
            contracts.check_in_force(actor, "WRITE", found[0], contracts.of_item(db, found[1]))
        context = ReadContext(actor, None, "DERIVE", about=f"{name}, by {request.consumer}")
        sources = [
            inputs.already_read(
                db, replace(context, purpose=pin.purpose or session.purpose), pin.item_id, pin.snapshot_id
            )
            for pin in request.inputs
        ]
    keys = [source.key for source in sources if source.key and set(source.key) <= {column.name for column in columns}]
    rows = WriteRequest(QueryResult(columns, tables, sources, keys), lambda item: item.but(writer=program), request.key)

    def work(run: Run) -> WriteResult:
        if found is None:
            created = derived_tables.create(run, actor, name, rows, (), None)
            if created.status != "skipped":
                return created
        elif isinstance(found[1], WrittenItem):
            with run.leasing(found[1]) as leased:
                return derived_tables.rewrite(run, leased, rows)
        raise AlreadyExistsError(
            f"The table {name} already exists, and `write` replaces only what it wrote.",
            "Choose another name, or drop that table.",
        )

    _, written = _write(session, name, work)
    with session.control.reading() as db:
        return Result.of(descriptor=describe(db, actor, written.item).model_dump_json())
