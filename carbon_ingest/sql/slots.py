"""The pieces of a statement that are not keywords. Each reads one value at the cursor."""

import re
from collections.abc import Callable
from datetime import datetime
from typing import Any, get_args

from carbon_ingest.compiler.values.zones import iana_names
from carbon_ingest.errors import UsageError
from carbon_ingest.model import odrl
from carbon_ingest.model.access import GRANTABLE, SECURABLE_KINDS, Kind, Privilege
from carbon_ingest.model.contract import ContractLabels, ContractOptions
from carbon_ingest.model.copy import Partitioning, Schedule
from carbon_ingest.origins.registry import ORIGIN_TYPES
from carbon_ingest.sql import trees
from carbon_ingest.sql.cursor import Cursor, NoMatch, suggestion
from carbon_ingest.sql.grammar import Name
from carbon_ingest.sql.options import connection_fields, copy_options, options_of
from carbon_ingest.sql.statements import SecurableName
from carbon_ingest.sql.trees import ParsedSql
from carbon_ingest.sql.versions import as_time, as_version

MAX_NAME_LENGTH = 128
_CHANGES = ("merge", "update", "delete")
TRANSFORMS = tuple(transform.upper() for transform in get_args(Partitioning.model_fields["transform"].annotation))


def identifier(cursor: Cursor) -> str:
    token = cursor.take("a name", "word", "name")
    if not 0 < len(token.text) <= MAX_NAME_LENGTH:
        raise UsageError(f"The name at {cursor.place(token)} must have 1 to {MAX_NAME_LENGTH} characters.")
    return token.text


def name(cursor: Cursor) -> Name:
    return cursor.separated(identifier, by=".")


def string(cursor: Cursor) -> str:
    return cursor.take("a quoted string", "string").text


def number(cursor: Cursor) -> int:
    token = cursor.peek()
    if not token or not re.fullmatch(r"[0-9]{1,9}", token.text):
        cursor.fail("a whole number of up to nine digits")
    return int(cursor.take("a number", "number").text)


def tag(cursor: Cursor) -> str:
    token = cursor.take("a tag", "word", "name", "string")
    if not (0 < len(token.text) <= MAX_NAME_LENGTH and token.text.isprintable()):
        raise UsageError(f"The tag at {cursor.place(token)} must have 1 to {MAX_NAME_LENGTH} printable characters.")
    return token.text


def version(cursor: Cursor) -> int | str:
    token = cursor.peek()
    if token and token.kind == "number":
        return as_version(cursor.take("a snapshot's id", "number").text)
    cursor.note_expected("a snapshot's id")
    return as_version(tag(cursor))


def moment(cursor: Cursor) -> datetime:
    cursor.accept("TIMESTAMP")
    return as_time(string(cursor))


def _phrase(cursor: Cursor, phrases: tuple[str, ...]) -> str:
    start = cursor.index
    for phrase in phrases:
        if all(cursor.accept(word) for word in phrase.split()):
            return phrase
        cursor.index = start
    raise NoMatch


def privilege(cursor: Cursor) -> Privilege:
    return Privilege(_phrase(cursor, GRANTABLE))


def securable(cursor: Cursor) -> SecurableName:
    kind = Kind(_phrase(cursor, SECURABLE_KINDS))
    return SecurableName(kind, () if kind is Kind.WORKSPACE else name(cursor))


def _partition_field(cursor: Cursor) -> Partitioning:
    following = cursor.peek(1)
    if not following or following.text != "(":
        return Partitioning(transform="identity", column=identifier(cursor))
    transform = _phrase(cursor, TRANSFORMS).lower()
    cursor.expect("(")
    width = None
    if transform in ("bucket", "truncate"):
        if (width := number(cursor)) == 0:
            raise UsageError(f"{transform} needs a number above 0, before {cursor.place(cursor.peek())}.")
        cursor.expect(",")
    column = identifier(cursor)
    cursor.expect(")")
    return Partitioning.model_validate({"transform": transform, "column": column, "width": width})


def schedule(cursor: Cursor) -> Schedule:
    where = cursor.place(cursor.peek())
    if cursor.accept("EVERY"):
        count = number(cursor)
        unit = _phrase(cursor, ("MINUTES", "HOURS", "DAYS", "MINUTE", "HOUR", "DAY"))
        if count == 0:
            raise UsageError(f"EVERY needs a number above 0, at {where}.")
        return Schedule(every_minutes=count * {"M": 1, "H": 60, "D": 1440}[unit[0]])
    cursor.expect("CRON")
    fields, zone = string(cursor).split(), "UTC"
    if len(fields) != 5:
        raise UsageError(
            f"The cron expression at {where} has {len(fields)} fields, and needs five.",
            "They are minute, hour, day of month, month and day of week; there is no field for seconds.",
        )
    if cursor.accept("AT"):
        _phrase(cursor, ("TIME ZONE",))
        zones = iana_names()
        asked = string(cursor)
        if asked.lower() not in zones:
            raise UsageError(f"The schedule at {where} has an unknown time zone.", suggestion(asked, zones.values()))
        zone = zones[asked.lower()]
    return Schedule(cron=" ".join(fields), time_zone=zone)


def _rest(cursor: Cursor, parse: Callable[[str, int, int], ParsedSql]) -> ParsedSql:
    start, end = cursor.tokens[cursor.index].start, cursor.tokens[-1].end
    cursor.index = len(cursor.tokens)
    return parse(cursor.text, start, end)


def origin_type(cursor: Cursor) -> str:
    for name, kind in ORIGIN_TYPES.items():
        if cursor.accept(name.upper()):
            return kind.names[0]
    raise NoMatch


def _verb(cursor: Cursor) -> str:
    """The first word, or after a WITH the first verb outside its brackets."""
    first, depth = cursor.peek(), 0
    for token in cursor.tokens[cursor.index :] if first and first.text == "with" else ():
        depth += (token.kind == "symbol") * ((token.text == "(") - (token.text == ")"))
        if not depth and token.kind == "word" and token.text in ("select", *_CHANGES):
            return token.text
    return first.text if first and first.kind in ("word", "symbol") else ""


def query(cursor: Cursor) -> ParsedSql:
    """The rest of the statement, which must be a query."""
    if _verb(cursor) not in ("select", "with", "values", "table", "("):
        cursor.fail("SELECT")
    return _rest(cursor, trees.parse_query)


def dml(cursor: Cursor) -> ParsedSql:
    if _verb(cursor) not in _CHANGES:
        cursor.fail(*map(str.upper, _CHANGES))
    return _rest(cursor, trees.parse_change)


SLOTS: dict[str, Callable[[Cursor], Any]] = {
    "identifier": identifier,
    "identifiers": lambda cursor: cursor.separated(identifier),
    "name": name,
    "string": string,
    "strings": lambda cursor: cursor.bracketed(string),
    "number": number,
    "tag": tag,
    "version": version,
    "moment": moment,
    "privileges": lambda cursor: cursor.separated(privilege),
    "securable": securable,
    "partitioning": lambda cursor: cursor.bracketed(_partition_field),
    "schedule": schedule,
    "origin_type": origin_type,
    "connection_options": lambda cursor: options_of(cursor, connection_fields()),
    "contract_options": lambda cursor: options_of(cursor, ContractOptions.model_fields),
    "contract_labels": lambda cursor: options_of(cursor, ContractLabels.model_fields),
    "odrl": lambda cursor: odrl.contract_fields(string(cursor)),
    "copy_options": copy_options,
    "query": query,
    "dml": dml,
}
