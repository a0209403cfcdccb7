"""A table of the warehouse, as the control plane records it."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from carbon_ingest.model.checkpoint import Checkpoint, Shape
from carbon_ingest.model.copy import CopyDefinition, Schedule, SchemaCopy
from carbon_ingest.model.descriptor import Provenance
from carbon_ingest.model.names import TableName, namespace
from carbon_ingest.model.value import Value


class State(StrEnum):
    PENDING = "pending"
    IN_DOUBT = "in doubt"
    LIVE = "live"


class Published(Value):
    """Mirrors the table's current snapshot."""

    snapshot_id: int
    sequence_number: int
    metadata_location: str
    rows: int
    bytes: int
    shape: Shape
    checkpoint: Checkpoint | None
    """May be ahead of the snapshot's own: a refresh that finds no change makes no snapshot."""
    as_of: datetime


class LastRun(Value):
    run_id: str
    at: datetime
    status: str
    error: str | None = None


class Item(Value):
    version: Literal[1] = 1
    id: str
    workspace: str
    table: TableName
    state: State = State.PENDING
    catalog: str | None
    """The name in PyIceberg's configuration; None for the embedded one."""
    catalog_stamp: str
    """Tells that catalog from an empty or different one at the same address."""
    location: str | None = None
    definition: CopyDefinition | None
    schedule: Schedule | None = None
    resume_key: str
    created_at: datetime
    provenance: tuple[Provenance, ...] = ()
    """All that statements have written into it, and what that came from."""
    published: Published | None = None
    last_run: LastRun | None = None

    @property
    def pointer(self) -> tuple[str, str]:
        return namespace(self.workspace, self.table.schema_name), self.table.name

    @property
    def staging_key(self) -> str:
        """Finished ranges of a first copy outlive its item; those of a refresh belong to it."""
        return self.id if self.state is State.LIVE else self.resume_key

    @property
    def is_copy(self) -> bool:
        return self.definition is not None and not self.definition.shape_only

    def belongs_to(self, copy: SchemaCopy) -> bool:
        source = self.definition.source if self.definition and self.is_copy else None
        through = (source.connection_id, source.schema_name, source.foreign_table_id) if source else None
        return through == (copy.connection_id, copy.schema_name, None)
