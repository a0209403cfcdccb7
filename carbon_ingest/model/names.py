"""Names of workspaces, schemas and tables, and how they are written."""

import re
from collections.abc import Iterable

from carbon_ingest.errors import UsageError
from carbon_ingest.model.value import Value

WAREHOUSE = "main"
DEFAULT = "default"
ADMIN = "admin"
ADMINS = "admins"
SERVICE = "dagster"

_RESERVED_WORDS = """all and any array as asc both case cast check collate column constraint create cross current_date
current_time current_timestamp current_user desc distinct do else end except false fetch for foreign from full grant
group having if in inner intersect into is join lateral leading left like limit natural not null offset on only or order
outer primary references returning right select some table then to trailing true union unique user using values when
where window with"""
_RESERVED = frozenset(_RESERVED_WORDS.split())


def quote(name: str) -> str:
    """The name as one would type it in a statement."""
    if re.fullmatch(r"[a-z_][a-z0-9_]*", name) and name not in _RESERVED:
        return name
    return always_quoted(name)


def always_quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def dotted(*parts: str) -> str:
    return ".".join(map(quote, parts))


def without_connection(name: str) -> str:
    """Takes the first part off a name that `dotted` wrote."""
    return re.sub(r'^(("[^"]*")+|[^.]*)\.', "", name, count=1)


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


class TableName(Value):
    schema_name: str
    name: str

    def __str__(self) -> str:
        return dotted(WAREHOUSE, self.schema_name, self.name)


def table_name(parts: tuple[str, ...]) -> TableName:
    """Reads `[[main.]schema.]table`."""
    if len(parts) > 3 or (len(parts) == 3 and parts[0] != WAREHOUSE):
        raise UsageError(f"{dotted(*parts)} is not a warehouse name.", "Write [[main.]schema.]table.")
    return TableName(schema_name=parts[-2] if len(parts) > 1 else DEFAULT, name=parts[-1])


def schema_name(parts: tuple[str, ...]) -> str:
    """Reads `[main.]schema`."""
    if len(parts) > 2 or (len(parts) == 2 and parts[0] != WAREHOUSE):
        raise UsageError(f"{dotted(*parts)} is not a warehouse schema.", "Write [main.]schema.")
    return parts[-1]


def namespace(workspace: str, schema: str) -> str:
    """In lower case, like tables' names in the catalog, because Trino, Athena and Glue support no other."""
    return f"{workspace}__{schema.lower()}"


def trash_namespace(workspace: str) -> str:
    """It has no double underscore, so no schema's namespace can equal it."""
    return f"carbon_trash_{workspace}"


def check_workspace_name(name: str) -> None:
    # A double or trailing underscore would let two workspaces spell the same Iceberg namespace.
    if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name):
        raise UsageError(
            f"{quote(name)} cannot name a workspace.", "Use lower-case letters and digits, with single _ between them."
        )


def check_schema_name(name: str) -> None:
    if re.search(r"[./\x00-\x1f]", name):
        raise UsageError(f"{quote(name)} cannot name a schema.", "Iceberg catalogs take . and / as separators.")


def interval(seconds: int) -> str:
    """As an option takes it, in the largest unit that fits: '90 minutes', '1 day'."""
    units = ((86400, "day"), (3600, "hour"), (60, "minute"), (1, "second"))
    size, unit = next(candidate for candidate in units if seconds % candidate[0] == 0)
    return f"{seconds // size} {unit}{'' if seconds == size else 's'}"


def listed(names: Iterable[str], limit: int = 10) -> str:
    """For a message: the first few, and how many more there are."""
    ordered = sorted(names)
    return ", ".join(ordered[:limit]) + (f" and {len(ordered) - limit:,} more" if len(ordered) > limit else "")
