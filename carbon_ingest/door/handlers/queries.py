"""SELECT, and the statements that write its result into the warehouse."""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from carbon_ingest.control import access, registry
from carbon_ingest.copying import derived
from carbon_ingest.copying.targets import exists
from carbon_ingest.door.session import Session
from carbon_ingest.errors import RefusedError
from carbon_ingest.items.inputs import Stored
from carbon_ingest.items.queries import answering, executing
from carbon_ingest.items.run import Run
from carbon_ingest.model.access import Privilege
from carbon_ingest.model.arrow import arrow_schema, with_uuids
from carbon_ingest.model.item import Item, State
from carbon_ingest.model.names import dotted
from carbon_ingest.model.result import Result
from carbon_ingest.sql import statements as s
from carbon_ingest.sql.changes import Change
from carbon_ingest.sql.query import Query
from carbon_ingest.sql.trees import parse_tree


def select(session: Session, statement: s.Select) -> Result:
    def stream() -> Iterator[Any]:
        with answering(session.planes, session.observer, session.actor, Query(parse_tree(statement.query))) as answer:
            yield (schema := with_uuids(arrow_schema(answer.columns)))
            for table in answer.tables:
                arrays = [column.cast(field.type) for column, field in zip(table.columns, schema, strict=True)]
                yield from pa.Table.from_arrays(arrays, schema=schema).to_batches()

    batches = stream()
    schema, head = next(batches), list(islice(batches, 2))
    result = Result.streaming(pa.RecordBatchReader.from_batches(schema, chain(head, batches)))
    if len(head) < 2:
        # A short result is whole already: it holds no transaction open at the origin, and can be read again.
        result.to_arrow()
    return result


def explain(session: Session, query: str) -> Result:
    with executing(session.planes, session.observer, session.actor, Query(parse_tree(query)), "EXPLAIN") as execution:
        return Result(("table", "topic", "plan"), execution.explain())


def create_table(session: Session, statement: s.CreateTableAs | s.CreateTableLike, columns: tuple[str, ...]) -> Result:
    is_like = isinstance(statement, s.CreateTableLike)
    if statement.options or getattr(statement, "schedule", None):
        raise RefusedError(
            "WITH and SCHEDULE are for copies, and this table would be computed once.",
            "A copy is SELECT { * [EXCEPT (...)] | column, ... } FROM connection.schema.table [WHERE ...].",
        )
    name, actor, began = session.table(statement.name), session.actor, time.monotonic()
    with session.control.reading() as db:
        schema = registry.schema(db, actor, name.schema_name, "CREATE TABLE")
        access.check(db, actor, Privilege.CREATE_TABLE, schema, "CREATE TABLE")
        found = registry.find(db, schema, name.name)
    made: Any = found[1] if found and found[1].state is State.LIVE else None
    text = (
        f"SELECT * FROM {dotted(*statement.source)} LIMIT 0"
        if isinstance(statement, s.CreateTableLike)
        else statement.query
    )
    with Run.brief(session.planes, session.observer) as run:
        if made is None:
            with answering(session.planes, session.observer, actor, Query(parse_tree(text))) as answer:
                made = derived.create(
                    run,
                    actor,
                    name,
                    replace(answer, columns=answer.inputs[0].columns) if is_like else answer,
                    statement.partitioning,
                )
    if isinstance(made, Item):
        if not statement.if_not_exists:
            raise exists(made)
        row = ("skipped", 0, made.published and made.published.snapshot_id)
    else:
        row = ("created", made.rows, made.snapshot_id)
    return Result(columns, [(str(name), *row, run.id, round(time.monotonic() - began, 3), None)])


def change(session: Session, statement: s.ChangeRows) -> Result:
    change = Change(statement.text)
    with session.control.transaction() as db:
        _, item = registry.authorised(db, session.actor, session.table(change.target), Privilege.MODIFY, change.verb)
    if item.is_copy:
        raise RefusedError(
            f"{item.table} is a copy: only its refresh writes to it.",
            f"Change the origin, or work on a table of your own: CREATE TABLE mine AS SELECT * FROM {item.table}",
        )
    with Run.brief(session.planes, session.observer) as run, run.holding(item) as item:
        assert item.published is not None
        query = Query(change.as_query(item.published.shape.columns))
        with answering(session.planes, session.observer, session.actor, query) as answer:
            target = answer.inputs[query.target or 0]
            assert isinstance(target, Stored) and target.item.id == item.id
            counts, snapshot_id = derived.change(run, item, answer, target, repeats_allowed=change.verb == "DELETE")
    inserted, updated, deleted = (counts[action] for action in ("INSERT", "UPDATE", "DELETE"))
    return Result.of(
        table=str(item.table), inserted=inserted, updated=updated, deleted=deleted, snapshot_id=snapshot_id
    )
