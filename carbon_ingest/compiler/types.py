"""The PostgreSQL type of an expression, and how DuckDB holds its values."""

from dataclasses import dataclass, replace
from typing import Literal

from carbon_ingest.compiler.refusals import unsupported
from carbon_ingest.compiler.values.ranges import RANGE_TYPES
from carbon_ingest.model.relation import MAX_DIGITS

INTEGER_BITS = {"int2": 16, "int4": 32, "int8": 64}
FLOAT_BITS = {"float4": 32, "float8": 64}
NUMBERS = (*INTEGER_BITS, "numeric", *FLOAT_BITS)
STRINGS = ("text", "varchar", "bpchar", "citext")
TIMESTAMPS = ("timestamp", "timestamptz")
MOMENTS = ("date", *TIMESTAMPS)
JSONS = ("json", "jsonb")
NETWORKS = ("cidr", "inet")

# Every other type is held as the text that PostgreSQL prints. All times are in UTC, so a timestamptz needs no zone.
_HELD_AS = {
    "bool": "BOOLEAN",
    "int2": "SMALLINT",
    "int4": "INTEGER",
    "int8": "BIGINT",
    "float4": "FLOAT",
    "float8": "DOUBLE",
    "bytea": "BLOB",
    "uuid": "UUID",
    "date": "DATE",
    "time": "TIME",
    "timestamp": "TIMESTAMP",
    "timestamptz": "TIMESTAMP",
    "interval": "INTERVAL",
}
_SHOWN_AS = {
    "bool": "boolean",
    "int2": "smallint",
    "int4": "integer",
    "int8": "bigint",
    "float4": "real",
    "float8": "double precision",
    "varchar": "character varying",
    "bpchar": "character",
    "time": "time without time zone",
    "timestamp": "timestamp without time zone",
    "timestamptz": "timestamp with time zone",
}
NAMED = frozenset({*_HELD_AS, "numeric", *STRINGS, *JSONS, *NETWORKS, *RANGE_TYPES})
"""The types that a query can cast to by their names."""

Scale = Literal["declared", "fixed", "trimmed", "varying"]


@dataclass(frozen=True)
class Type:
    name: str
    """One of NAMED, or 'money', 'array', 'record', 'enum', 'other', or 'unknown' for a quoted literal or NULL."""
    element: Type | None = None
    fields: tuple[tuple[str, Type], ...] = ()
    digits: tuple[int, int] | None = None
    """The precision and scale of the DECIMAL that holds a numeric. With none it is held as text, which has no limits."""
    scale: Scale = "varying"
    """What PostgreSQL's scale for each value is: that of numeric(p, s); the same as `digits`, though computed; lost,
    since the value was stored from a bare numeric; or one that differs from row to row."""
    is_rounded: bool = False
    """It comes from a quotient or the like, and so only its first sixteen digits count."""
    length: int | None = None
    """Of varchar(n) and char(n), or the digits of a time's seconds."""
    labels: tuple[str, ...] = ()
    """An enum's, in order. Empty if they were not recorded."""
    own_name: str = ""
    """Of an enum, or of a type that we know only as text."""

    def __str__(self) -> str:
        return f"{self.element}[]" if self.element else self.own_name or _SHOWN_AS.get(self.name, self.name)

    @property
    def held_as(self) -> str:
        if self.element:
            return f"{self.element.held_as}[]"
        if self.name == "record":
            return f"STRUCT({', '.join(f'f{index} {kind.held_as}' for index, (_, kind) in enumerate(self.fields))})"
        return "DECIMAL({},{})".format(*self.digits) if self.digits else _HELD_AS.get(self.name, "VARCHAR")

    @property
    def at_origin(self) -> str:
        """An origin's own types are never named in what it is sent: their columns are presented as text."""
        if self.element:
            return f"{self.element.at_origin}[]"
        return self.name if self.name in NAMED - {"citext"} else "numeric" if self.name == "money" else "text"

    @property
    def scalar(self) -> Type:
        return self.element or self

    @property
    def is_long_numeric(self) -> bool:
        return self.name == "numeric" and not self.digits

    @property
    def has_fixed_scale(self) -> bool:
        return self.scale in ("declared", "fixed")

    @property
    def plain(self) -> Type:
        """Without its length or precision, as a literal that is compared with it is read."""
        if self.element:
            return array_of(self.element.plain)
        return NUMERIC if self.name == "numeric" else replace(self, length=None)

    def is_same(self, other: Type) -> bool:
        """Whether PostgreSQL would call them one type."""
        mine, theirs = self.scalar, other.scalar
        return (self.name, mine.name, mine.own_name) == (other.name, theirs.name, theirs.own_name)


def array_of(element: Type) -> Type:
    if element.element:
        raise unsupported("An array of arrays", "Use jsonb for nested values.")
    return Type("array", element)


def decimal(precision: int, digits: int, scale: Scale = "fixed", *, is_rounded: bool = False) -> Type:
    return Type("numeric", digits=(min(max(precision, 1), MAX_DIGITS), digits), scale=scale, is_rounded=is_rounded)


def named(name: str) -> Type:
    return array_of(Type(name[:-2])) if name.endswith("[]") else Type(name)


BOOL, INT4, INT8, FLOAT8, NUMERIC = Type("bool"), Type("int4"), Type("int8"), Type("float8"), Type("numeric")
TEXT, UNKNOWN, DATE, INTERVAL = Type("text"), Type("unknown"), Type("date"), Type("interval")
TIMESTAMP, TIMESTAMPTZ, JSON, JSONB = Type("timestamp"), Type("timestamptz"), Type("json"), Type("jsonb")
