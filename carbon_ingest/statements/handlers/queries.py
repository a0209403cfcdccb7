"""SELECT, and the function that turns any query's rows into a streamed result."""

import threading
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from itertools import chain, islice
from typing import Any, Self

import pyarrow as pa

from carbon_ingest.compiler.query import Query
from carbon_ingest.errors import CarbonError
from carbon_ingest.model.arrow import arrow_schema, with_uuids
from carbon_ingest.model.result import Result
from carbon_ingest.query.execution import QueryResult, explained, run_query
from carbon_ingest.query.inputs import OriginInput, ReadContext
from carbon_ingest.sql import statements as s
from carbon_ingest.sql.trees import ParsedSql
from carbon_ingest.statements.handler import EXPLAIN_COLUMNS, Handler
from carbon_ingest.statements.session import Session


class _Batches:
    """Any thread may close it. After that it raises, so that a result which was cut short is not taken for a whole one."""

    def __init__(self, batches: Generator[Any]) -> None:
        self._batches, self._lock = batches, threading.Lock()
        self._closed_by: CarbonError | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        with self._lock:
            if self._closed_by:
                raise self._closed_by
            return next(self._batches)

    def close(self, reason: CarbonError) -> None:
        with self._lock:
            self._closed_by = self._closed_by or reason
            self._batches.close()


def streamed(
    opening: AbstractContextManager[QueryResult], metadata: Callable[[QueryResult], Any] = lambda _: None
) -> Result:
    def stream() -> Generator[Any]:
        with opening as query_result:
            yield any(isinstance(source, OriginInput) for source in query_result.inputs)
            yield (schema := with_uuids(arrow_schema(query_result.columns)).with_metadata(metadata(query_result) or {}))
            for table in query_result.tables:
                arrays = [column.cast(field.type) for column, field in zip(table.columns, schema, strict=True)]
                yield from pa.Table.from_arrays(arrays, schema=schema).to_batches()

    batches = _Batches(stream())
    holds_origin, schema, head = next(batches), next(batches), list(islice(batches, 2))
    result = Result.streaming(pa.RecordBatchReader.from_batches(schema, chain(head, batches)))
    if len(head) < 2:
        # A short result is read to its end now, so it holds no transaction open at the origin and can be read again.
        result.to_arrow()
    else:
        result.holds_origin, result.on_close = holds_origin, batches.close
    return result


def explain(session: Session, query: ParsedSql) -> Result:
    return handler.explain(session, Query(query.tree))


class SelectHandler(Handler[s.Select, Query]):
    def prepare(self, session: Session, statement: s.Select) -> Query:
        return Query(statement.query.tree)

    def execute(self, session: Session, prepared: Query) -> Result:
        context = ReadContext(session.actor, session.purpose)
        return streamed(run_query(session.services, session.observer, context, prepared))

    def explain(self, session: Session, prepared: Query) -> Result:
        context = ReadContext(session.actor, session.purpose, "EXPLAIN")
        return Result(EXPLAIN_COLUMNS, explained(session.services, session.observer, context, prepared))


handler = SelectHandler()
