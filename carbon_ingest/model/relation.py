"""A table and its columns as an origin describes them, and what each column becomes in a copy."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import Field

from carbon_ingest.errors import RefusedError
from carbon_ingest.model.copy import Policy
from carbon_ingest.model.value import Value

MAX_DIGITS = 38
"""Of an Iceberg decimal."""

ROOMY_SCALE = 18
"""The scale that a bare numeric is first given."""

ROW_ID = "carbon row"
"""A column that only MERGE, UPDATE and DELETE see: where a row is stored."""

ROW_INDEX = "carbon index"
"""A column that only a consumer's read sees: a row's number in its snapshot."""


class OriginColumn(Value):
    """A column as its origin describes it. Only `name`, `number`, `declared` and `base` are required."""

    name: str
    number: int
    declared: str
    """The type as the origin prints it."""
    base: str
    """The built-in type under any domains and one array; empty for all other types."""
    modifier: int = -1
    is_array: bool = False
    fixed_size: bool = False
    casts_to_text: bool = False
    """It has a cast of its own to text, which may differ from what it prints."""
    signature: str = ""
    """Changes whenever stored values could read differently although no row was written."""
    prints_names: bool = False
    """Its text holds names of other objects, as `regclass` does."""
    type_name: str = Field("", exclude_if=lambda name: not name)
    """The name of the type under any domains and one array, if it is not built in."""
    labels: tuple[str, ...] = Field((), exclude_if=lambda labels: not labels)
    """If that type is an enum: its labels, in their order."""
    loosely_equal: bool = False
    """Its collation can call different strings equal."""
    not_null: bool = False
    comment: str | None = None
    stamped_by: Literal["sequence", "clock"] | None = None
    """What its default takes its value from, if that is a sequence or the clock."""


class ForeignKey(Value):
    columns: tuple[str, ...]
    references: str
    referenced_columns: tuple[str, ...]


class Column(Value):
    """A column of a copy. `type` is the Iceberg type of its values, or of its elements when `is_list`."""

    origin: OriginColumn
    rule: str
    """The name that its origin has for the way in which it is read. Empty if the origin needs none."""
    type: str
    is_list: bool = False
    policy: Policy = "fail"
    asked: str | None = None
    """The type that an option asked for."""
    required: bool = False
    provisional: bool = False
    """If a value does not fit this type, a wider one is chosen and the read starts again."""
    note: str = ""
    unconvertible: tuple[str, ...] = Field((), exclude_if=lambda found: not found)
    """In hex: the characters of the origin's encoding that are known to have none in Unicode."""

    @property
    def name(self) -> str:
        return self.origin.name

    @property
    def full_type(self) -> str:
        return f"list<{self.type}>" if self.is_list else self.type


DELETED_AT = Column(
    origin=OriginColumn(name="_deleted_at", number=0, declared="timestamptz", base=""), rule="", type="timestamptz"
)
"""When a refresh first found that the origin no longer has the row. NULL while it does."""


class RelationIdentity(Value):
    """What tells that two reads are of the same rows, whichever connection and name they used."""

    database: str = ""
    """An id of the database that does not depend on its address. Empty if the origin gives none."""
    ids: frozenset[str] = frozenset()
    """Ids of the relation that survive a rename."""
    shows: frozenset[str] = frozenset()
    """The names and ids of other relations that it shares rows with: the tables under a view, parents and partitions."""
    added_at: dict[str, datetime] = Field(default_factory=dict)
    """When each of those came, if that was after the first read."""
    removed_at: dict[str, datetime] = Field(default_factory=dict)
    """When each of those was first seen to be gone."""
    unstored: frozenset[str] = frozenset()
    """Those that came later, and have been seen only by reads that put no rows in a table."""

    def updated(self, seen: RelationIdentity, now: datetime) -> RelationIdentity:
        """With what an origin says now. What is gone is remembered if a table may still have its rows."""
        before, current = self.ids | self.shows, seen.ids | seen.shows
        # Another login may be unable to read the database's id, which is part of the others.
        gone = before - current if seen.database == self.database else frozenset()
        new = current - (before - self.removed_at.keys()) if self.ids else frozenset()
        forgotten = gone & self.unstored
        return seen.but(
            ids=(self.ids | seen.ids) - forgotten,
            shows=(self.shows | seen.shows) - forgotten,
            added_at={key: at for key, at in self.added_at.items() if key not in forgotten} | dict.fromkeys(new, now),
            removed_at={key: self.removed_at.get(key, now) for key in gone - forgotten},
            unstored=(self.unstored - forgotten) | (current - before if self.ids else frozenset()),
        )


class SourceTable(Value):
    """A table or view as its origin describes it. An origin may subclass it to carry details of its own."""

    schema_name: str
    name: str
    columns: tuple[OriginColumn, ...]
    kind: str = "table"
    id: int = 0
    """While this stays the same, a column that keeps its `number` is the same column, even under a new name."""
    epoch: str = ""
    """Changes when the origin may have been restored, which can renumber columns."""
    identity: RelationIdentity = RelationIdentity()
    comment: str | None = None
    primary_key: tuple[str, ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    estimated_rows: int | None = None
    unreadable: tuple[str, ...] = ()
    """The columns that the login has no right to read."""
    has_children: bool = False
    """Its rows include those of tables that inherit from it, across which its primary key does not hold."""
    row_security: bool = False
    """A policy may hide rows from the login."""
    populated: bool = True
    """False for a materialized view that has never been refreshed."""
    encoding: str = "UTF8"
    loose_columns: dict[str, bool] = Field(default_factory=dict)
    """The columns in which different texts can be equal values. True for those that differ only in letter case."""

    def copied_column(
        self, column: OriginColumn, policy: Policy = "fail", asked: str | None = None, previous: Column | None = None
    ) -> Column:
        """What a column becomes in a copy, given its options and what it became last time.

        By default its declared type is an Iceberg type already, with `[]` after that of a list.
        """
        kind = column.declared.removesuffix("[]")
        copied = Column(origin=column, rule="", type=kind, is_list=kind != column.declared, required=column.not_null)
        if policy != "fail" or asked not in (None, copied.full_type):
            raise RefusedError("This kind of origin takes no type or on_unrepresentable.", "Remove the option.")
        return copied

    def check_cursor(self, cursor: OriginColumn, strategy: str) -> None:
        raise RefusedError("This kind of origin has no cursor strategies.", "Use strategy 'auto'.")

    def note_on(self, column: Column) -> str:
        """What EXPLAIN says about a copied column's type."""
        return column.note


@dataclass(frozen=True)
class TableInfo:
    """One line in the listing of an origin's schema."""

    name: str
    kind: str = "table"
    is_partition: bool = False
    populated: bool = True
    estimated_rows: int | None = None
    bytes: int | None = None
    parents: Sequence[str] = ()
    """The tables whose rows include its own."""
    has_columns: bool = True


class Comparison(Value):
    column: str
    operator: str
    value: str


def decimal_digits(type_name: str) -> tuple[int, int] | None:
    """Precision and scale, if it is an Iceberg decimal."""
    match = re.fullmatch(r"decimal\((\d+), ?(\d+)\)", type_name)
    return (int(match[1]), int(match[2])) if match else None


def declared_digits(column: OriginColumn) -> tuple[int, int] | None:
    """The precision and scale in a numeric's modifier. The scale can be negative. None for a bare numeric."""
    packed = column.modifier - 4
    return (packed >> 16, ((packed & 0x7FF) ^ 1024) - 1024) if packed >= 0 else None


def widens(old: str, new: str) -> bool:
    """Whether Iceberg can read files written as `old` under `new`."""
    before, after = decimal_digits(old), decimal_digits(new)
    if before and after:
        return before[1] == after[1] and before[0] <= after[0]
    return old == new or (old, new) in (("int", "long"), ("float", "double"))
