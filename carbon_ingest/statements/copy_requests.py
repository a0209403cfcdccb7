"""Turns the statements that copy and refresh into requests."""

from carbon_ingest.control import foreign, securables
from carbon_ingest.errors import RefusedError, UsageError
from carbon_ingest.model.access import Kind
from carbon_ingest.model.copy import CopyDefinition, CopyOptions, CopyRequest, Schedule, SchemaCopy, Selection, Source
from carbon_ingest.model.names import check_schema_name, schema_name, table_name
from carbon_ingest.query.inputs import access_point_of
from carbon_ingest.sql import pushdown
from carbon_ingest.sql import statements as s
from carbon_ingest.sql.grammar import Name
from carbon_ingest.sql.trees import ParsedSql
from carbon_ingest.statements.session import Session

CreateTable = s.CreateTableAs | s.CreateTableLike
CopyStatement = s.CreateTableAs | s.CreateTableLike | s.CopySchema | s.Refresh

_OPTIONS_OF_LIKE = {"columns", "position_deletes", "keep_snapshots", "keep_history", "contract"}


def request_of(session: Session, statement: CopyStatement) -> CopyRequest | CreateTable:
    """Returns the statement itself if it makes a derived table, and not a copy."""
    if isinstance(statement, s.Refresh):
        return _request_for(session, statement.name, whole_schema=statement.whole_schema).but(
            full=statement.full, discard_kept_rows=statement.discard_kept_rows, accept_deletes=statement.accept_deletes
        )
    if isinstance(statement, s.CopySchema):
        request = _request_for(session, statement.name, whole_schema=True)
        check_schema_name(request.schema_name)
        return request.but(schema_copy=_schema_copy(session, statement), if_not_exists=statement.if_not_exists)
    if isinstance(statement, s.CreateTableAs):
        copied, schedule = copied_by(session, statement.query), checked(statement.schedule)
    else:
        copied, schedule = _like(session, statement), None
    if copied is None:
        return statement
    definition = CopyDefinition(
        source=copied[0],
        selection=copied[1],
        options=CopyOptions(**statement.options),
        partitioning=statement.partitioning,
        shape_only=isinstance(statement, s.CreateTableLike),
    )
    request = _request_for(session, statement.name, whole_schema=False)
    return request.but(definition=definition, schedule=schedule, if_not_exists=statement.if_not_exists)


def _request_for(session: Session, name: Name, *, whole_schema: bool) -> CopyRequest:
    actor, table = session.actor, None if whole_schema else session.table(name)
    return CopyRequest(
        workspace=actor.workspace.name,
        principal=actor.name,
        via=actor.via,
        schema_name=table.schema_name if table else schema_name(name),
        table=table.name if table else None,
    )


def copied_by(session: Session, query: ParsedSql) -> tuple[Source, Selection] | None:
    """What the query copies. None unless it reads plain columns of one table at an origin, and nothing in the warehouse."""
    found = pushdown.as_copy(query)
    if found is None or not session.connection_in(found.source, 3) or _reads_warehouse(session, found):
        return None
    return _source_of(session, found.source), found.selection


def _like(session: Session, statement: s.CreateTableLike) -> tuple[Source, Selection] | None:
    if not session.connection_in(statement.source, 3):
        return None
    if useless := set(statement.options) - _OPTIONS_OF_LIKE:
        raise RefusedError(f"LIKE reads no rows, so {', '.join(sorted(useless))} would have no effect.", "Remove it.")
    return _source_of(session, statement.source), Selection()


def _reads_warehouse(session: Session, query: pushdown.CopyQuery) -> bool:
    """In a subquery, a name with no connection is the warehouse's if it has such a table, and otherwise the origin's."""
    with session.control.reading() as db:
        for name in map(table_name, query.unqualified):
            schema = securables.find(db, session.actor.workspace, Kind.SCHEMA, name.schema_name)
            if schema and securables.find(db, schema, Kind.TABLE, name.name):
                return True
    return False


def _source_of(session: Session, name: Name) -> Source:
    with session.control.reading() as db:
        if (access_point := access_point_of(db, session.actor, name)) is None:
            raise not_a_copy()
        connection, _ = foreign.resolve_connection(db, session.actor, access_point)
    source = Source(connection_id=connection.id, connection=name[0], schema_name=name[1], table=name[2])
    return source.but(foreign_table_id=access_point.id) if access_point.is_foreign else source


def not_a_copy() -> RefusedError:
    return RefusedError(
        "A copy reads plain columns of one relation at an origin.",
        "Write SELECT { * [EXCEPT (...)] | column, ... } FROM connection.schema.table [WHERE ...].",
    )


def checked(schedule: Schedule | None) -> Schedule | None:
    """Only Dagster can tell whether it takes a cron expression, so it is imported only for a statement that has one."""
    if schedule:
        from carbon_ingest.orchestration.schedules import check_schedule

        check_schedule(schedule)
    return schedule


def _schema_copy(session: Session, statement: s.CopySchema) -> SchemaCopy:
    options = CopyOptions(**statement.options)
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
