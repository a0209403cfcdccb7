"""Runs a query: entirely at its origin if the result would be the same there, and otherwise in DuckDB."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from enum import Enum, auto
from functools import partial
from itertools import chain
from operator import attrgetter

import pyarrow as pa

from carbon_ingest.compiler.columns import column_of, type_of
from carbon_ingest.compiler.query import BoundQuery, Query
from carbon_ingest.compiler.scopes import Table
from carbon_ingest.control import connections, origin_facts, vending
from carbon_ingest.errors import RefusedError, UnrepresentableError
from carbon_ingest.lake.query_engine import open_query_engine
from carbon_ingest.model.arrow import plain_column
from carbon_ingest.model.names import WAREHOUSE, dotted, quote
from carbon_ingest.model.observer import Observer
from carbon_ingest.model.relation import ROW_ID, Column, Comparison
from carbon_ingest.origins.interface import SqlSession
from carbon_ingest.origins.reads import ReadRequest
from carbon_ingest.query.inputs import Input, LakeInput, OriginInput, ReadContext, check_again, resolve
from carbon_ingest.query.numeric_results import measured
from carbon_ingest.runtime.origin_access import OriginAccess
from carbon_ingest.runtime.retries import with_retries
from carbon_ingest.runtime.run import Run
from carbon_ingest.runtime.services import Services


class Care(Enum):
    """What is done about numerics. Each costs more than the one before."""

    USUAL = auto()
    MEASURED = auto()
    """An origin's bare numerics are read once beforehand, to choose their types."""
    EXACT = auto()
    """They are measured, and what is computed from numerics may have any number of digits."""


@dataclass(frozen=True)
class QueryResult:
    columns: list[Column]
    tables: Iterator[pa.Table]
    inputs: Sequence[Input]
    keys: Sequence[tuple[str, ...]] = ()
    """The keys of inputs whose columns are in the result unchanged. A join may still have repeated their values."""
    takes_values: bool = True
    """False for an UPDATE or a MERGE in which other tables only choose the rows."""


class Execution:
    """One run of a query. It holds a transaction at each of its origins until `stack` is closed."""

    def __init__(
        self, services: Services, observer: Observer, context: ReadContext, query: Query, stack: ExitStack
    ) -> None:
        self.services, self.observer, self.query, self.stack = services, observer, query, stack
        self.context, self._checked_at = context, time.monotonic()
        with services.control.concurrent() as db:
            self.inputs = [resolve(db, context, reference) for reference in query.references]
        self.remote = {index: source for index, source in enumerate(self.inputs) if isinstance(source, OriginInput)}
        self.sessions = self._open_sessions(context) if self.remote else {}
        """By connection id."""
        for index, source in enumerate(self.inputs):
            if isinstance(source, LakeInput):
                source.open(services)
                source.columns += [plain_column(ROW_ID, "long")] if index == query.target else []
            else:
                source.open(self.sessions[source.connection.id], needs_every_row=context.needs_every_row)
                self._note_identity(source)
            if not source.columns:
                raise RefusedError(f"{dotted(*source.reference.name)} has no columns.")

    def _note_identity(self, source: OriginInput) -> None:
        """Only the origin can tell that this is a table which a contract binds under another name or address."""
        relation = source.relation
        with self.services.control.concurrent() as db:
            name = dotted(relation.schema_name, relation.name)
            connections.note_address(db, source.connection.id)
            is_new = origin_facts.note_relation(db, source.connection.id, name, relation.identity, is_stored=False)
        if is_new:
            if source.item is None:
                # The import must be dated after what has just been noted, which may be that bound rows are gone.
                source.provenance = tuple(edge.but(imported_at=datetime.now(UTC)) for edge in source.provenance)
            self._check_again()

    def _check_again(self) -> None:
        self._checked_at = time.monotonic()
        with self.services.control.reading() as db:
            for source in self.inputs:
                check_again(db, self.context, source)

    def _while_allowed(self, tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
        for table in tables:
            self.observer.check_cancelled()
            if time.monotonic() - self._checked_at > self.services.settings.credential_ttl / 2:
                self._check_again()
            yield table

    def _open_sessions(self, context: ReadContext) -> dict[str, SqlSession]:
        run, sessions = context.run or self.stack.enter_context(Run.ad_hoc(self.services, self.observer)), {}
        # Always in the same order, so that two queries never each wait for the other's reader.
        for connection in sorted({source.connection for source in self.remote.values()}, key=attrgetter("id")):
            sources = [source for source in self.remote.values() if source.connection == connection]
            needs = list(dict.fromkeys(need for source in sources for need in source.needs))
            with self.services.control.concurrent() as db:
                ticket = vending.issue(db, run.id, context.actor, connection, needs)
            origin_access = self.stack.enter_context(OriginAccess(run, ticket))
            origin_access.reserve_readers(1)
            # A plain query shows what the login may see, as psql would.
            row_security = not context.needs_every_row or any(source.accepts_row_security for source in sources)
            sessions[connection.id] = self.stack.enter_context(
                origin_access.origin.sql_session(row_security=row_security)
            )
        return sessions

    def _comparisons(self, bound: BoundQuery, index: int) -> list[Comparison]:
        """No file of a MERGE's target is skipped, because a row id counts among all of them."""
        return [] if index == self.query.target else bound.comparisons(index)

    def _bind(self, *, is_exact: bool = False) -> BoundQuery:
        return BoundQuery(self.query, [Table(source.columns, source.key) for source in self.inputs], is_exact=is_exact)

    def _runs_at_origin(self, bound: BoundQuery) -> bool:
        if len(self.sessions) != 1 or len(self.remote) < len(self.inputs):
            return False
        return all(source.keeps_values and bound.is_portable(is_utf8=source.is_utf8) for source in self.remote.values())

    def _table_sql(self, bound: BoundQuery, index: int, presented: str) -> str:
        source = self.remote[index]
        return bound.table_sql(index, presented, filtered=source.keeps_values, is_utf8=source.is_utf8)

    def _presented(self, bound: BoundQuery) -> dict[int, str]:
        return {
            index: self.sessions[source.connection.id].table_sql(
                source.relation, list(bound.columns(index).values()), source.predicate
            )
            for index, source in self.remote.items()
        }

    def query_result(self, *, is_exact: bool) -> QueryResult:
        """Fetches the first batch before it returns, so that most failures come before any output."""
        source = self.inputs[0] if self.inputs else None
        names = (
            self.query.bare_columns([column.name for column in source.columns])
            if isinstance(source, LakeInput)
            else None
        )
        traced: Sequence[tuple[int, str] | None]
        takes_values = True
        if names and isinstance(source, LakeInput):
            named = {column.name: column for column in source.columns}
            columns = [column_of(name, type_of(named[name])) for name in names]
            tables, traced = source.scan(names), [(0, name) for name in names]
        else:
            bound = self._bind(is_exact=is_exact)
            columns, tables, traced, takes_values = (
                bound.result,
                self._rows(bound),
                bound.passed_through,
                bound.takes_values,
            )
            if bound.unmeasured:
                columns, tables = measured(
                    columns, self._while_allowed(tables), bound.unmeasured, self.services.scratch, self.stack
                )
        called = {traced_to: column.name for traced_to, column in zip(traced, columns, strict=False)}
        keys = [
            tuple(called[index, name] for name in source.key)
            for index, source in enumerate(self.inputs)
            if source.key and all((index, name) in called for name in source.key)
        ]
        first = next(tables := self._while_allowed(tables), None)
        return QueryResult(columns, chain([] if first is None else [first], tables), self.inputs, keys, takes_values)

    def _rows(self, bound: BoundQuery) -> Iterator[pa.Table]:
        presented = self._presented(bound)
        if self._runs_at_origin(bound):
            first = self.remote[0]
            return self.sessions[first.connection.id].rows(bound.origin_sql(presented), first.relation, bound.result)
        memory = self.services.settings.memory_limit * 3 // 4
        engine = self.stack.enter_context(open_query_engine(memory, self.services.scratch, self.observer))
        for function in bound.functions:
            engine.define(function)
        for index, source in enumerate(self.inputs):
            columns = bound.columns(index)
            if isinstance(source, LakeInput):
                names = [column.name for column in columns.values()]
                engine.register(f"t{index}", columns, partial(source.scan, names, self._comparisons(bound, index)))
            else:
                text, session = self._table_sql(bound, index, presented[index]), self.sessions[source.connection.id]
                rows = session.rows(text, source.relation, list(columns.values()))
                engine.store(f"t{index}", columns, map(source.transforms.apply, rows))
        return engine.rows(bound.warehouse_sql, bound.result)

    def fit_numerics(self) -> None:
        """Gives each `numeric` with no declared precision the type that a copy would. That reads all of its values."""
        bound = self._bind()
        for index, source in self.remote.items():
            if source.item is None:
                request = ReadRequest(source.relation, tuple(bound.columns(index).values()))
                fitted = self.sessions[source.connection.id].measure_types(request)
                source.columns = [fitted.get(column.name, column) for column in source.columns]

    def explain(self) -> list[tuple[str, str, str]]:
        bound = self._bind()
        whole, columns = self._runs_at_origin(bound), bound.result
        sources, lines = self._presented(bound), []
        for index, source in enumerate(self.inputs):
            name = dotted(*source.reference.name)
            if isinstance(source, LakeInput):
                read, stored = (
                    len(source.snapshot.data_files(comparisons)) for comparisons in (bound.comparisons(index), ())
                )
                used = ", ".join(quote(column.name) for column in bound.columns(index).values())
                lines.append(
                    (name, "scan", f"{read} of {stored} files of snapshot {source.snapshot.id}; columns {used}")
                )
            elif not whole:
                lines.append((name, "sql", self._table_sql(bound, index, sources[index])))
        lines.append(("", "runs", "whole at the origin" if whole else "in the warehouse"))
        lines += [("", "sql", bound.origin_sql(sources))] if whole else []
        return lines + [("", "column", f"{quote(column.name)}: {column.full_type}") for column in columns]


def explained(services: Services, observer: Observer, context: ReadContext, query: Query) -> list[tuple[str, str, str]]:
    def attempt() -> list[tuple[str, str, str]]:
        with ExitStack() as stack:
            return Execution(services, observer, context, query, stack).explain()

    return with_retries(services.settings, observer, attempt)


def _until_numerics_fit[T](query: Query, attempt: Callable[[Care], T]) -> T:
    # Only a table with a connection's name before it can have numerics that have not been measured.
    is_federated = any(len(reference.name) == 3 and reference.name[0] != WAREHOUSE for reference in query.references)
    for care in (Care.USUAL, Care.MEASURED) if is_federated else (Care.USUAL,):
        with suppress(UnrepresentableError):
            return attempt(care)
    return attempt(Care.EXACT)


def _started(
    services: Services, observer: Observer, context: ReadContext, query: Query, stack: ExitStack, care: Care
) -> QueryResult:
    """DDL at an origin causes a retry until the first batch has arrived, and is an error after that."""

    def attempt() -> QueryResult:
        with ExitStack() as cleanup:
            execution = Execution(services, observer, context, query, cleanup)
            if care is not Care.USUAL and execution.remote:
                execution.fit_numerics()
            query_result = execution.query_result(is_exact=care is Care.EXACT)
            stack.push(cleanup.pop_all())
        return query_result

    return with_retries(services.settings, observer, attempt)


@contextmanager
def run_query(services: Services, observer: Observer, context: ReadContext, query: Query) -> Iterator[QueryResult]:
    """Keeps its transactions open until the block ends. It runs again if a numeric of its first batch does not fit."""
    with ExitStack() as stack:
        yield _until_numerics_fit(query, partial(_started, services, observer, context, query, stack))


def store_query[T](run: Run, context: ReadContext, query: Query, store: Callable[[QueryResult], T]) -> T:
    """For rows that nobody sees until all are written. So it can run again whichever numeric does not fit."""

    def attempt(care: Care) -> T:
        with ExitStack() as stack:
            return store(_started(run.services, run.observer, replace(context, run=run), query, stack, care))

    return _until_numerics_fit(query, attempt)
