"""What was seen at an origin when its connection was new."""

from carbon_ingest.model.relation import ForeignKey
from carbon_ingest.model.value import Value


class Discovered(Value):
    schema_name: str
    name: str
    kind: str
    columns: tuple[tuple[str, str], ...] = ()
    """Names and types. Empty if the login may not read the table."""
    primary_key: tuple[str, ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()


class Discovery(Value):
    auto_copy: str | None
    """The patterns that have been acted on."""
    tables: tuple[Discovered, ...]
