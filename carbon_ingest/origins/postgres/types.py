"""The table of types: what each is in Iceberg, how the origin sends it, and how it is converted to Arrow."""

from contextlib import suppress
from dataclasses import dataclass

from psycopg import sql

from carbon_ingest.errors import RefusedError
from carbon_ingest.model.copy import Policy
from carbon_ingest.model.names import quote
from carbon_ingest.model.relation import MAX_DIGITS, ROOMY_SCALE, Column, OriginColumn, decimal_digits, declared_digits
from carbon_ingest.origins.postgres import to_arrow
from carbon_ingest.origins.postgres.to_arrow import DAY, DAYS_TO_2000


@dataclass(frozen=True)
class Rule:
    type: str
    cast: str
    """The type that the origin sends it as."""
    send: str | None
    """The SQL function that gives its binary form. None for text, which needs none."""
    width: int | None
    finish: to_arrow.Converter
    may_not_fit: bool = False


_STAMP = to_arrow.moment("i8", DAYS_TO_2000 * DAY, 2**63 - 1 - DAYS_TO_2000 * DAY)

RULES = {
    "bool": Rule("boolean", "bool", "boolsend", 1, to_arrow.boolean),
    "int2": Rule("int", "int2", "int2send", 2, to_arrow.number("i2", "i4")),
    "int4": Rule("int", "int4", "int4send", 4, to_arrow.number("i4", "i4")),
    "int8": Rule("long", "int8", "int8send", 8, to_arrow.number("i8", "i8")),
    "oid": Rule("long", "oid", "oidsend", 4, to_arrow.number("u4", "i8")),
    "float4": Rule("float", "float4", "float4send", 4, to_arrow.number("u4", "u4")),
    "float8": Rule("double", "float8", "float8send", 8, to_arrow.number("u8", "u8")),
    "numeric": Rule("decimal", "text", None, None, to_arrow.numeric, True),
    "money": Rule("decimal", "money", "cash_send", 8, to_arrow.money),
    "date": Rule("date", "date", "date_send", 4, to_arrow.moment("i4", DAYS_TO_2000, 2**31 - 2), True),
    "time": Rule("time", "time", "time_send", 8, to_arrow.moment("i8", 0, DAY - 1), True),
    "timestamp": Rule("timestamp", "timestamp", "timestamp_send", 8, _STAMP, True),
    "timestamptz": Rule("timestamptz", "timestamptz", "timestamptz_send", 8, _STAMP, True),
    "uuid": Rule("uuid", "uuid", "uuid_send", 16, to_arrow.as_is),
    "bytea": Rule("binary", "bytea", "byteasend", None, to_arrow.as_is),
    # A cast to text would drop the padding.
    "bpchar": Rule("string", "bpchar", "bpcharsend", None, to_arrow.text),
    "text": Rule("string", "text", None, None, to_arrow.text),
    # SQL_ASCII text can be any bytes, and other encodings have characters that Unicode lacks. Such text is fetched as
    # bytes and checked here, so that an error can name the column and the row.
    "unchecked text": Rule("string", "bytea", "byteasend", None, to_arrow.text, True),
    "escaped text": Rule("string", "text", None, None, to_arrow.text),
}

_PLAIN_TEXT = ("text", "varchar", "bpchar", "name", "json", "jsonb")
_EACH = sql.Identifier("carbon element")
_INTEGERS = ("int2", "int4", "int8")
# What "column".type may ask for besides a string: the rule that does it, and the types it applies to.
_CONVERSIONS = {
    "long": ("int8", _INTEGERS),
    "double": ("float8", (*_INTEGERS, "float4", "numeric")),
    "decimal": ("numeric", (*_INTEGERS, "numeric")),
    "timestamptz": ("timestamptz", ("timestamp",)),
}


def decide(origin: OriginColumn, policy: Policy, asked: str | None, *, encoding: str, money_scale: int) -> Column:
    """What the column becomes. With `policy` 'text' it keeps its type until a value does not fit."""
    name = origin.base if origin.base in RULES else "text"
    column = Column(origin=origin, rule=name, type=RULES[name].type, is_list=origin.is_array, policy=policy)
    if name == "numeric":
        column = _numeric(column)
    elif name == "money":
        column = column.but(type=f"decimal(19,{money_scale})")
    elif name == "text" and origin.base not in _PLAIN_TEXT:
        column = column.but(note="ISO 8601 text" if origin.base in ("interval", "timetz") else "PostgreSQL's own text")
    if column.type == "string" and encoding == "SQL_ASCII" and not column.is_list:
        column = column.but(rule="unchecked text")
    if asked and asked != column.full_type:
        column = _converted(column, asked)
    may_not_fit = RULES[column.rule].may_not_fit or column.is_list
    return column.but(
        asked=asked,
        provisional=(column.provisional and not asked) or (policy == "text" and may_not_fit),
        required=origin.not_null and not (may_not_fit and policy in ("null", "clamp")),
    )


def keep_widened(column: Column, previous: Column) -> Column:
    """Keeps what an earlier read found out: that the column needs more digits, text, or a check of its encoding."""
    if column.provisional and (previous.origin.declared, previous.asked) == (column.origin.declared, column.asked):
        column = column.but(
            rule=previous.rule,
            type=previous.type,
            is_list=previous.is_list,
            note=previous.note,
            provisional=previous.provisional or previous.rule == column.rule,
        )
    has_same_options = (previous.policy, previous.is_list) == (column.policy, column.is_list)
    if previous.rule == "unchecked text" and column.type == "string" and has_same_options:
        return column.but(
            rule=previous.rule,
            unconvertible=previous.unconvertible,
            required=column.required and previous.required,
            provisional=column.policy == "text",
        )
    if previous.rule == "escaped text" and column.policy == "text":
        return column.but(rule=previous.rule, is_list=False, note=previous.note, provisional=False)
    return column


def _numeric(column: Column) -> Column:
    if not (declared := declared_digits(column.origin)):
        return column.but(type=f"decimal({MAX_DIGITS},{ROOMY_SCALE})", provisional=True, note="numeric has no limits")
    precision, scale = declared
    whole, scale = max(precision - scale, 0), max(scale, 0)
    if whole + scale > MAX_DIGITS:
        return _exact_text(column)
    return column.but(type=f"decimal({whole + scale},{scale})")


def _exact_text(column: Column) -> Column:
    return column.but(rule="text", type="string", provisional=False, note=f"exact text: over {MAX_DIGITS} digits")


def is_unbounded(column: Column) -> bool:
    return column.provisional and column.rule == "numeric" and column.origin.modifier < 0


def fitted(column: Column, whole: int, fraction: int) -> Column:
    """The column with a decimal type that has this many digits. Spare digits are shared between both sides of the point."""
    if whole + fraction > MAX_DIGITS:
        return _exact_text(column)
    precision, scale = decimal_digits(column.type) or (0, 0)
    if whole <= precision - scale and fraction <= scale:
        return column
    return column.but(type=f"decimal({MAX_DIGITS},{fraction + (MAX_DIGITS - whole - fraction) // 2})")


def as_text(column: Column, note: str) -> Column:
    rule = "escaped text" if column.rule == "unchecked text" else "text"
    return column.but(rule=rule, type="string", is_list=False, provisional=False, note=note, unconvertible=())


def _converted(column: Column, asked: str) -> Column:
    if asked == "string":
        return as_text(column, "as asked")
    element = asked.removeprefix("list<").removesuffix(">") if column.is_list else asked
    digits = decimal_digits(element)
    family = "decimal" if digits and digits[1] <= digits[0] <= MAX_DIGITS and digits[0] else element
    rule, applies_to = _CONVERSIONS.get(family, ("", ()))
    if column.origin.base not in applies_to or element == "decimal":
        others = [name for name, (_, bases) in _CONVERSIONS.items() if column.origin.base in bases]
        listed = ", ".join(["string", *others]).replace("decimal", f"decimal(p,s) with p up to {MAX_DIGITS}")
        raise RefusedError(
            f"{quote(column.name)} is {column.origin.declared} and cannot be copied as {asked}.",
            f"It can be: {listed}.",
        )
    return column.but(rule=rule, type=element, provisional=False, note="as asked")


def guarded(column: Column, encoding: str, character: str) -> Column:
    """The text column, changed so that a character which Unicode lacks fails only its own value, and not the whole statement."""
    known = {*column.unconvertible, character}
    if encoding.startswith(("WIN", "ISO_8859", "LATIN")):
        with suppress(LookupError):
            codec = encoding.replace("WIN", "cp")
            known |= {f"{code:x}" for code in range(128, 256) if not bytes([code]).decode(codec, "ignore")}
    return column.but(
        rule="unchecked text",
        unconvertible=tuple(sorted(known)) if encoding != "SQL_ASCII" else (),
        provisional=column.policy == "text",
        required=column.required and column.policy not in ("null", "clamp"),
    )


def unconvertible_sql(column: Column) -> sql.Composed:
    """A text of the characters that cannot be sent."""
    return sql.SQL("convert_from({}, current_setting('server_encoding'))").format(
        bytes.fromhex("".join(column.unconvertible))
    )


def value_sql(column: Column) -> sql.Composed:
    """The SQL expression that reads the column, in the form that its rule converts."""
    name, cast = sql.Identifier(column.name), sql.Identifier("pg_catalog", RULES[column.rule].cast)
    printed = column.origin.casts_to_text and column.type == "string" and column.rule != "bpchar"
    if not column.is_list:
        return _one_value(column, name, printed=printed and not column.origin.is_array)
    if column.rule != "unchecked text" and not (printed and not column.origin.base):
        return sql.SQL("{}::text::{}[]" if printed else "{}::{}[]").format(name, cast)
    # One element at a time, because a type may print its arrays with any delimiter. An array that is not a plain list
    # is sent with only its bounds, for the decoder to refuse.
    return sql.SQL("""CASE WHEN array_ndims({0}) > 1 OR array_lower({0}, 1) <> 1 THEN array_fill(NULL::{1},
            ARRAY(SELECT array_length({0}, {2}) FROM generate_series(1, array_ndims({0})) {2}),
            ARRAY(SELECT array_lower({0}, {2}) FROM generate_series(1, array_ndims({0})) {2}))
        WHEN num_nulls({0}) = 0 THEN ARRAY(SELECT {3} FROM (SELECT unnest({0}) AS {2}) {2}) END""").format(
        name, cast, _EACH, _one_value(column, _EACH, printed=True)
    )


def _one_value(column: Column, name: sql.Identifier, *, printed: bool) -> sql.Composed:
    text = sql.SQL("CASE WHEN num_nulls({0}) = 0 THEN format('%s', {0}) END" if printed else "{0}::text").format(name)
    raw = sql.SQL("convert_to({}, 'SQL_ASCII')").format(text)
    if column.rule == "unchecked text" and column.unconvertible:
        # The byte that is put after such a value makes sure that it is not valid UTF-8.
        return sql.SQL(
            """CASE WHEN translate({0}, {1}, '') = {0} COLLATE "C" THEN convert_to({0}, 'UTF8') ELSE {2} || {3} END"""
        ).format(text, unconvertible_sql(column), raw, b"\xff")
    if column.rule == "unchecked text":
        return raw
    if column.rule == "escaped text":
        return sql.SQL("encode({}, 'escape')").format(raw)
    cast = sql.Identifier("pg_catalog", RULES[column.rule].cast)
    return text if column.rule == "text" else sql.SQL("{}::{}").format(name, cast)


def wire_width(column: Column) -> int | None:
    return None if column.is_list else RULES[column.rule].width
