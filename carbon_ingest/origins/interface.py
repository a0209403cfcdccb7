"""What a kind of origin must do. Only the abstract methods are required; the others have defaults that are safe."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

from carbon_ingest.errors import RefusedError
from carbon_ingest.model.checkpoint import Checkpoint, FinishedRange, Range
from carbon_ingest.model.connection import ConnectionOptions, Credential
from carbon_ingest.model.copy import Predicate
from carbon_ingest.model.observer import Observer
from carbon_ingest.model.relation import Column, RelationIdentity, SourceTable, TableInfo
from carbon_ingest.origins.errors import TypeTooNarrow
from carbon_ingest.origins.reads import Baseline, OriginState, ReadPlan, ReadRequest, Split
from carbon_ingest.settings import Settings

# Importing Arrow takes longer than a statement that only lists tables.
if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from numpy.typing import NDArray

    from carbon_ingest.model.changes import Change, RowIndex


class OriginContext(Protocol):
    """What a run provides to the origin that it reads."""

    settings: Settings
    observer: Observer

    def credential(self) -> Credential:
        """Checks the run's rights again, and returns the login."""

    def note_tls(self, credential: Credential) -> None:
        """Says that a connection was made with TLS, so that later credentials for this address demand it."""

    def reserve_readers(self, wanted: int) -> int:
        """How many connections may be open at once: from 1 to `wanted`. It waits while other runs have them all."""

    def sleep(self, seconds: float) -> None:
        """Waits, and raises as soon as the run must stop."""


class ServerInfo(NamedTuple):
    version: str | None = None
    user: str | None = None
    tls: bool = False
    database: str = ""
    """As in `RelationIdentity`."""


class Origin(ABC):
    """One connection, as one run uses it. It retries nothing: it raises, and `runtime/retries.py` decides."""

    def __init__(self, context: OriginContext, options: ConnectionOptions) -> None:
        self.context, self.options = context, options

    @abstractmethod
    def list_schemas(self) -> list[str]: ...

    @abstractmethod
    def list_tables(self, schema: str) -> list[TableInfo]: ...

    @abstractmethod
    def describe(self, schema: str, name: str) -> SourceTable: ...

    @abstractmethod
    def snapshot(self, request: ReadRequest) -> AbstractContextManager[OriginSnapshot[Any]]:
        """The request's table at one instant."""

    def snapshot_to_commit(
        self, request: ReadRequest, checkpoint: Checkpoint | None
    ) -> AbstractContextManager[OriginSnapshot[Any]]:
        """Like `snapshot`, for a read that will be committed. Override it to do work before the snapshot is taken."""
        return self.snapshot(request)

    def test(self) -> ServerInfo:
        self.list_schemas()
        return ServerInfo()

    def list_everything(self) -> dict[str, list[TableInfo]]:
        return {schema: self.list_tables(schema) for schema in self.list_schemas()}

    def column_names(self, schema: str, tables: list[str]) -> dict[str, list[str]]:
        return {name: [column.name for column in self.describe(schema, name).columns] for name in tables}

    def check_predicate(self, request: ReadRequest) -> Mapping[str, RelationIdentity]:
        """Raises if the request's WHERE cannot be used, so that a copy fails before anything is created.

        Returns the other relations that it reads, by `schema.table`.
        """
        raise RefusedError("This kind of origin cannot filter rows.", "Copy the table, and filter the copy.")

    def widen(self, request: ReadRequest, error: TypeTooNarrow) -> dict[str, Column]:
        """The columns to use in the next attempt, in place of those that a value did not fit."""
        raise error

    def sql_session(self, *, row_security: bool) -> AbstractContextManager[SqlSession]:
        """A transaction for a query. Without `row_security`, a policy that would hide rows is an error."""
        raise RefusedError("This kind of origin cannot be queried directly.", "Copy the table, and query the copy.")

    def abort(self) -> None:  # noqa: B027
        """Stops the work in progress. It is called from another thread, when the run is cancelled or loses a right."""

    def release(self) -> None:  # noqa: B027
        """Closes the connections that are not in use."""

    def close(self) -> None:
        self.release()


class OriginSnapshot[Plan: ReadPlan](ABC):
    """One table at one instant."""

    def __init__(self, table: SourceTable) -> None:
        self.table = table
        """As it is at this instant, which may differ from how it was described."""

    @abstractmethod
    def plan(self, request: ReadRequest, baseline: Baseline) -> Plan:
        """Chooses the method and the splits, given what the copy already has."""

    @abstractmethod
    def read(self, plan: Plan, split: Split, existing: RowIndex) -> Iterator[Change]:
        """Yields one split's changes. `existing` finds the copy's rows by position, to say which are gone."""

    def run_readers[T](self, count: int, tasks: Sequence[T], work: Callable[[Self, Iterator[T]], None]) -> None:
        """Calls `work` on up to `count` threads. Each gets its own view of the snapshot, and takes tasks as it can."""
        work(self, iter(tasks))

    def explain(self, plan: Plan) -> list[tuple[str, str]]:
        """Further lines for EXPLAIN, as topic and text."""
        return []

    def measure_types(self, request: ReadRequest) -> dict[str, Column]:
        """Reads the columns whose type was a guess, such as a bare `numeric`, and returns those that need another type."""
        return {}

    # For origins whose splits have a `resume_state`.

    def resume(self, plan: Plan, finished: Sequence[FinishedRange]) -> Plan:
        """The plan, changed to build on those of the finished ranges that can still be trusted."""
        return plan

    def plan_range(self, request: ReadRequest, state: OriginState, wanted: Range) -> Plan | None:
        """For a worker: a plan that reads only `wanted`. `state` is from the run's own plan. None if the range is gone."""
        return None

    # For merging by key. The defaults suit an origin that always reads every row.

    def all_keys(self, plan: Plan) -> Iterator[pa.Table]:
        """The key of every row."""
        key_columns = tuple(
            column for name in plan.request.key for column in plan.request.columns if column.name == name
        )
        return self._all_rows(self.plan(replace(plan.request, columns=key_columns), Baseline()))

    def has_shared_key(self, plan: Plan, *, with_nulls: bool) -> bool:
        """Whether the key is not unique at the origin, among the keys of the rows that this plan reads.

        `with_nulls` is true if one of those keys has a NULL, which the check must then treat as a value.
        """
        return False

    def respelled_keys(self, plan: Plan, existing_keys: pa.Table) -> tuple[pa.Table, pa.Table]:
        """For keys in which different texts can be equal, as in `citext`: those whose text has changed, and their new text."""
        return existing_keys.slice(0, 0), existing_keys.slice(0, 0)

    # For VERIFY.

    def plan_verification(self, request: ReadRequest, checkpoint: Checkpoint | None) -> Plan:
        """A plan that reads every row. If it cannot tell which were written since the checkpoint, `reason` says why."""
        return replace(self.plan(request, Baseline()), reason="the origin does not tell when its rows were written")

    def read_for_verification[T](
        self, plan: Plan, split: Split, reduce: Callable[[pa.Table, NDArray[np.bool_]], T]
    ) -> Iterator[T]:
        """Gives `reduce` each batch, and which of its rows may have changed since the checkpoint."""
        import numpy as np

        for rows in self._all_rows(replace(plan, splits=[split])):
            yield reduce(rows, np.ones(len(rows), bool))

    def count_changes(self, plan: Plan) -> tuple[int, int] | None:
        """How many rows there are, and how many were written since the checkpoint. None if that would prove nothing."""
        return None

    def _all_rows(self, plan: Plan) -> Iterator[pa.Table]:
        from carbon_ingest.model.changes import Append, NoRows

        names = [column.name for column in plan.request.columns]
        for split in plan.splits:
            changes = self.read(plan, split, NoRows())
            yield from (change.rows.select(names) for change in changes if isinstance(change, Append))


class SqlSession(ABC):
    """A read-only transaction at an origin that can run SQL."""

    @abstractmethod
    def describe(self, schema: str, name: str) -> SourceTable: ...

    @abstractmethod
    def table_sql(self, table: SourceTable, columns: Sequence[Column], predicate: Predicate | None) -> str:
        """A subquery that gives these columns with the types that a query takes them to have. `DELETED_AT` is NULL in it."""

    @abstractmethod
    def rows(self, query: str, table: SourceTable, columns: Sequence[Column]) -> Iterator[pa.Table]:
        """The query's result, as these columns. `table` is one that it reads, for error messages."""

    @abstractmethod
    def measure_types(self, request: ReadRequest) -> dict[str, Column]:
        """As `OriginSnapshot.measure_types`."""
