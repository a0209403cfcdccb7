"""Strings and bytes."""

import hashlib
from decimal import Decimal
from functools import partial

from carbon_ingest.compiler import casts, printing
from carbon_ingest.compiler.allow_list.entry import Entry, Python, entries
from carbon_ingest.compiler.callbacks import in_python
from carbon_ingest.compiler.constants import constant
from carbon_ingest.compiler.fragments import Expr, fail, filled, reusing, typed
from carbon_ingest.compiler.refusals import failed
from carbon_ingest.compiler.types import INT4, TEXT
from carbon_ingest.compiler.values import number_formats, patterns, strings

_LONGEST = 2**28
_TOO_LONG = fail("a string would be longer than the limit of 256 MB")
_NEGATIVE_LENGTH = (
    f"WHEN $2 < 0 AND $0 IS NOT NULL AND $1 IS NOT NULL THEN {fail('a substring cannot have a negative length')}"
)
# DuckDB counts a start below 1 from the end. Here it lies before the string, and uses up some of the length.
_START = "CASE WHEN $1 < 1 THEN 1 ELSE $1 END"
_COUNT = "CASE WHEN $1 >= 1 THEN $2 WHEN CAST($1 AS BIGINT) + $2 < 1 THEN 0 ELSE CAST($1 AS BIGINT) + $2 - 1 END"
_FROM, _SUBSTRING = f"substr($0, {_START})", f"CASE {_NEGATIVE_LENGTH} ELSE substr($0, {_START}, {_COUNT}) END"
_OVERLAY = f"""CASE WHEN $2 < 1 AND $0 || $1 IS NOT NULL AND $3 IS NOT NULL THEN {fail("overlay starts at 1 or later")}
    ELSE left($0, $2 - 1) || $1 || substr($0, CASE WHEN $2 + $3 < 1 THEN 1 ELSE $2 + $3 END) END"""
# DuckDB gives ß a capital, which the C library does not.
_UPPER = """CASE WHEN contains($0, 'ß')
    THEN array_to_string(list_transform(string_split($0, 'ß'), lambda part: upper(part)), 'ß') ELSE upper($0) END"""
_SPLIT = """CASE WHEN $0 = '' THEN [] WHEN $1 IS NULL THEN string_split($0, '')
    WHEN $1 = '' AND $0 IS NOT NULL THEN [$0] ELSE string_split($0, $1) END"""
_SPLIT_WITH_NULLS = f"list_transform({_SPLIT}, lambda part: nullif(part, $2))"
_SPLIT_PART = f"""CASE WHEN $0 || $1 IS NULL OR $2 IS NULL THEN NULL WHEN $2 = 0 THEN {fail("split_part counts from 1")}
    WHEN $1 <> '' THEN split_part($0, $1, $2) WHEN $2 IN (1, -1) THEN $0 ELSE '' END"""
_CHR = f"""CASE WHEN $0 < 1 OR $0 > 1114111 OR $0 BETWEEN 55296 AND 57343 THEN {fail("chr is given no character's number")}
    ELSE chr($0) END"""


def _pad(name: str) -> str:
    return f"""CASE WHEN $0 || $2 IS NULL OR $1 IS NULL THEN NULL WHEN $1 <= 0 THEN '' WHEN $2 = '' THEN left($0, $1)
        WHEN $1 >= {_LONGEST} THEN {_TOO_LONG} ELSE {name}($0, $1, $2) END"""


def _substring(text: Expr, start: Expr, length: Expr) -> Expr:
    is_plain = all(bound.is_constant and (bound.value or 0) > 0 for bound in (start, length))
    return filled(TEXT, "substr($0, $1, $2)" if is_plain else _SUBSTRING, text, start, length)


def _initcap(text: Expr) -> Expr:
    words = "regexp_extract_all($0, '[A-Za-z0-9]+|[^A-Za-z0-9]+')"
    quick = f"array_to_string(list_transform({words}, lambda word: upper(word[1]) || lower(word[2:])), '')"
    template = f"CASE WHEN strlen($0) = length($0) THEN {quick} ELSE $1 END"
    return reusing([text], lambda named: filled(TEXT, template, named, in_python(strings.initcap, TEXT, named)))


def _byte_range(data: bytes, start: int, length: int | None = None) -> bytes:
    if length is not None and length < 0:
        raise failed("a substring cannot have a negative length")
    return data[max(start - 1, 0) : None if length is None else max(start - 1 + length, 0)]


def _joined_to_text(left: Expr, right: Expr) -> Expr:
    return filled(TEXT, "$0 || $1", casts.converted(left, TEXT), casts.converted(right, TEXT))


def _concat(*values: Expr) -> Expr:
    return filled(TEXT, "array_to_string($0, '')", printing.texts([constant(TEXT, ""), *map(printing.printed, values)]))


def _concat_ws(separator: Expr, *values: Expr) -> Expr:
    return joined_by(printing.texts(list(map(printing.printed, values))), separator)


def joined_by(texts: Expr, separator: Expr) -> Expr:
    """Leaves out NULLs. DuckDB's own function takes only a constant separator."""
    prefixed = "list_aggregate(list_transform($0, lambda part: $1 || part), 'string_agg', '')"
    return filled(
        TEXT, f"CASE WHEN $0 IS NOT NULL THEN substr(coalesce({prefixed}, ''), length($1) + 1) END", texts, separator
    )


def _format(template: Expr, *values: Expr) -> Expr:
    return in_python(strings.formatted, TEXT, template, printing.texts(list(map(printing.printed, values))))


def _count_nulls(test: str, *values: Expr) -> Expr:
    tests = [filled(INT4, f"CAST($0 {test} AS INTEGER)", value) for value in values]
    return filled(INT4, "CAST(list_sum($0) AS INTEGER)", typed(INT4, t"[{tests}]"))


def _digest(name: str) -> Python:
    return Python(lambda data: hashlib.new(name, data).digest())


ENTRIES: list[Entry] = [
    *entries("||(T, T) -> T", "$0 || $1", over=("text", "bytea"), is_sent=True),
    *entries("||(text, scalar) -> text", _joined_to_text),
    *entries("||(scalar, text) -> text", _joined_to_text),
    *entries("concat(any...) -> text", _concat),
    *entries("concat_ws(separator text, any...) -> text", _concat_ws),
    *entries("format(template text) -> text", _format),
    *entries("format(template text, any...) -> text", _format),
    *entries("length char_length character_length(text) -> int4", "CAST(length($0) AS INTEGER)", is_sent=True),
    *entries("length octet_length(bytea) -> int4", "CAST(octet_length($0) AS INTEGER)", is_sent=True),
    *entries("octet_length(T) -> int4", "CAST(strlen($0) AS INTEGER)", over=("text", "bpchar"), is_sent=True),
    *entries("bit_length(text) -> int4", "CAST(strlen($0) * 8 AS INTEGER)", is_sent=True),
    *entries("lower(text) -> text", "lower($0)"),
    *entries("upper(text) -> text", _UPPER),
    *entries("initcap(text) -> text", _initcap),
    *entries("substring substr(text, start int4) -> text", _FROM, is_sent=True),
    *entries("substring substr(text, start int4, count int4) -> text", _substring, is_sent=True),
    *entries("substring substr(bytea, start int4, count int4?) -> bytea", Python(_byte_range)),
    *entries("overlay(text, text, start int4) -> text", _OVERLAY.replace("$3", "length($1)")),
    *entries("overlay(text, text, start int4, count int4) -> text", _OVERLAY),
    *entries("left(text, count int4) -> text", "left($0, $1)", is_sent=True),
    *entries(
        "right(text, count int4) -> text",
        "right($0, CASE WHEN $1 = -2147483648 THEN 2147483647 ELSE $1 END)",
        is_sent=True,
    ),
    *entries("position strpos(text, text) -> int4", "CAST(instr($0, $1) AS INTEGER)"),
    *entries("^@ starts_with(text, text) -> bool", "starts_with($0, $1)"),
    *entries("btrim(text, characters text = ' ') -> text", "trim($0, $1)", is_sent=True),
    *entries("ltrim(text, characters text = ' ') -> text", "ltrim($0, $1)", is_sent=True),
    *entries("rtrim(text, characters text = ' ') -> text", "rtrim($0, $1)", is_sent=True),
    *entries("lpad(text, count int4, fill text = ' ') -> text", _pad("lpad"), is_sent=True),
    *entries("rpad(text, count int4, fill text = ' ') -> text", _pad("rpad"), is_sent=True),
    *entries(
        "repeat(text, count int4) -> text",
        f"CASE WHEN strlen($0) * $1 > {_LONGEST} THEN {_TOO_LONG} ELSE repeat($0, $1) END",
    ),
    *entries("replace(text, text, text) -> text", "replace($0, $1, $2)"),
    *entries("translate(text, text, text) -> text", "translate($0, $1, $2)"),
    *entries("reverse(text) -> text", Python(lambda text: text[::-1])),
    *entries("split_part(text, separator text, number int4) -> text", _SPLIT_PART),
    *entries("split_part(citext, separator citext, number int4) -> text", Python(patterns.citext_part)),
    *entries("replace(citext, separator citext, citext) -> text", Python(patterns.citext_replace)),
    *entries("strpos(citext, citext) -> int4", "CAST(instr(lower($0), lower($1)) AS INTEGER)"),
    *entries("string_to_array(text, separator text) -> text[]", _SPLIT),
    *entries("string_to_array(text, separator text, text) -> text[]", _SPLIT_WITH_NULLS),
    *entries("string_to_table(text, separator text) -> text", _SPLIT, kind="set"),
    *entries("ascii(text) -> int4", "CASE WHEN $0 = '' THEN 0 ELSE unicode($0) END"),
    *entries("chr(int4) -> text", _CHR),
    *entries("normalize(text, form text = 'NFC') -> text", Python(strings.normalized)),
    *entries("to_hex(int4) -> text", "printf('%x', CAST($0 AS BIGINT) & 4294967295)"),
    *entries("to_hex(int8) -> text", "lower(to_hex($0))"),
    *entries("md5(T) -> text", "md5($0)", over=("text", "bytea")),
    *(
        entry
        for name in ("sha224", "sha256", "sha384", "sha512")
        for entry in entries(f"{name}(bytea) -> bytea", _digest(name))
    ),
    *entries("encode(bytea, representation text) -> text", Python(strings.encode)),
    *entries("decode(encoded text, representation text) -> bytea", Python(strings.decode)),
    *entries("convert_to(text, encoding text) -> bytea", Python(strings.convert_to)),
    *entries("convert_from(bytea, encoding text) -> text", Python(strings.convert_from)),
    *entries("quote_ident(text) -> text", Python(strings.quote_name)),
    *entries(
        "quote_literal(any) -> text", lambda value: in_python(strings.quote_value, TEXT, casts.converted(value, TEXT))
    ),
    *entries(
        "quote_nullable(any) -> text",
        lambda value: in_python(strings.quote_value, TEXT, casts.converted(value, TEXT), takes_null=True),
    ),
    *entries(
        "to_char(T, number_format text) -> text",
        Python(lambda number, text: number_formats.numeric_to_char(Decimal(number), text)),
        over=("int4", "int8", "numeric"),
    ),
    *entries(
        "to_char(float8, number_format text) -> text", Python(partial(number_formats.float_to_char, most_digits=15))
    ),
    *entries(
        "to_char(float4, number_format text) -> text", Python(partial(number_formats.float_to_char, most_digits=6))
    ),
    *entries("to_number(number text, number_format text) -> numeric", Python(number_formats.to_number)),
    *entries("num_nulls(any...) -> int4", partial(_count_nulls, "IS NULL")),
    *entries("num_nonnulls(any...) -> int4", partial(_count_nulls, "IS NOT NULL")),
    *entries("gen_random_uuid() -> uuid", "uuid()", is_volatile=True),
    *entries("pg_typeof(any) -> text", lambda value: constant(TEXT, str(value.type))),
]


IGNORE_CASE_OF_CITEXT = frozenset(
    {"translate", "regexp_match", "regexp_matches", "regexp_replace"}
    | {"regexp_split_to_array", "regexp_split_to_table"}
)
"""The extension has its own versions of these. We have not, so they are refused on a citext."""
