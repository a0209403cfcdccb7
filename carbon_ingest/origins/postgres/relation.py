"""What PostgreSQL's catalog says about a table or view, beyond what every origin says."""

from pydantic import Field

from carbon_ingest.errors import RefusedError
from carbon_ingest.model.copy import Policy
from carbon_ingest.model.names import quote
from carbon_ingest.model.relation import Column, OriginColumn, SourceTable
from carbon_ingest.model.value import Value

_CURSOR_TYPES = {"sequence": ("int2", "int4", "int8", "numeric"), "timestamp": ("timestamp", "timestamptz", "date")}


class Leaf(Value):
    """A table that stores some of the relation's rows: the relation itself, a partition, or a table that inherits from it."""

    oid: int
    file_node: int
    schema_name: str
    name: str
    pages: int
    bytes: int
    rows: int
    direct: bool = True
    """The login may read it by its own name, and sees the same rows as through the parent."""
    constraint: str | None = None
    attached: dict[int, int] = Field(default_factory=dict)
    """By oid, for it and each partition above it: the 32-bit id of the transaction that attached that one."""

    @property
    def identity(self) -> str:
        return f"{self.oid}/{self.file_node}"


class Relation(SourceTable):
    """A table or view. Its `epoch` changes whenever the server restarts."""

    leaves: tuple[Leaf, ...] = ()
    no_positions: str | None = None
    """Why its rows have no readable `ctid` and `xmin`. None when they have."""
    has_relatives: bool = False
    """It may share rows with other relations, as a view, a parent or a partition does."""
    lockable: bool = False
    """The login may use LOCK on it."""
    timeline: str | None = None
    """Survives a clean restart. It changes with a crash, a failover or a restore, which can reuse transaction ids."""
    durable_xid: int | None = None
    """The next transaction id at a primary's last checkpoint. It goes down when a copy of the files is put back."""
    value_sources: dict[str, str] = Field(default_factory=dict)
    """Digests of the code and settings that turn stored values into the ones that are read."""
    alterable_types: tuple[int, ...] = ()
    """The oids of its enums and composite types, which DDL can change without locking it."""
    needs_login_settings: bool = False
    """Its view or policies can give other rows in the login's time zone and styles than in ours."""
    settings: dict[str, str] = Field(default_factory=dict)
    """What every transaction that reads it must set."""
    range_scans: bool = True
    """The server can scan a range of pages without scanning the rest. PostgreSQL 13 cannot."""
    collations: dict[str, int] = Field(default_factory=dict)
    """Of the columns that do not have the database's."""
    money_scale: int = 2

    @property
    def oid(self) -> int:
        return self.id

    def copied_column(
        self, column: OriginColumn, policy: Policy = "fail", asked: str | None = None, previous: Column | None = None
    ) -> Column:
        from carbon_ingest.origins.postgres import types

        decided = types.decide(column, policy, asked, encoding=self.encoding, money_scale=self.money_scale)
        return types.keep_widened(decided, previous) if previous else decided

    def check_cursor(self, cursor: OriginColumn, strategy: str) -> None:
        if cursor.base not in _CURSOR_TYPES[strategy] or cursor.is_array:
            raise RefusedError(
                f"The cursor {quote(cursor.name)} is {cursor.declared}.",
                f"Strategy '{strategy}' takes {', '.join(_CURSOR_TYPES[strategy])}.",
            )

    def note_on(self, column: Column) -> str:
        from carbon_ingest.origins.postgres import types

        return "holds every value there is now" if types.is_unbounded(column) else column.note


def as_relation(table: SourceTable) -> Relation:
    """Requests that reach this origin always hold a table that it has described itself."""
    if not isinstance(table, Relation):
        raise TypeError("The table was not described by a PostgreSQL origin.")
    return table
