"""The string functions that DuckDB lacks."""

import base64
import binascii
import re
import unicodedata
from collections.abc import Sequence

import regex

from carbon_ingest.compiler.refusals import failed, invalid, unsupported
from carbon_ingest.compiler.values import scalars
from carbon_ingest.model.names import always_quoted

_FORMAT = re.compile(r"%(?:%|(?:([0-9]+)\$)?(-*)([0-9]*|\*)([sIL])|)")
_WORDS = regex.compile(r"([\p{Alphabetic}\p{Nd}])([\p{Alphabetic}\p{Nd}]*)")
# The keywords that a name must be quoted to differ from.
_KEYWORDS = frozenset(
    """all analyse analyze and any array as asc asymmetric authorization between bigint binary bit boolean both case cast
    char character check coalesce collate collation column concurrently constraint create cross current_catalog
    current_date current_role current_schema current_time current_timestamp current_user dec decimal default deferrable
    desc distinct do else end except exists extract false fetch float for foreign freeze from full grant greatest group
    grouping having ilike in initially inner inout int integer intersect interval into is isnull join json json_array
    json_arrayagg json_exists json_object json_objectagg json_query json_scalar json_serialize json_table json_value
    lateral leading least left like limit localtime localtimestamp merge_action national natural nchar none normalize
    not notnull null nullif numeric offset on only or order out outer overlaps overlay placing position precision
    primary real references returning right row select session_user setof similar smallint some substring symmetric
    system_user table tablesample then time timestamp to trailing treat trim true union unique user using values varchar
    variadic verbose when where window with xmlattributes xmlconcat xmlelement xmlexists xmlforest xmlnamespaces
    xmlparse xmlpi xmlroot xmlserialize xmltable""".split()  # noqa: SIM905
)


def _upper(letter: str) -> str:
    """One letter for one, so ß stays as it is."""
    return next((changed for changed in (letter.upper(), letter.title()) if len(changed) == 1), letter)


def initcap(text: str) -> str:
    return _WORDS.sub(lambda word: _upper(word[1]) + "".join(letter.lower()[0] for letter in word[2]), text)


def normalized(text: str, form: str) -> str:
    for known in ("NFC", "NFD", "NFKC", "NFKD"):
        if known == form.upper():
            return unicodedata.normalize(known, text)
    raise failed("a normal form is NFC, NFD, NFKC or NFKD")


def quote_name(name: str) -> str:
    is_plain = re.fullmatch("[a-z_][a-z0-9_]*", name) and name not in _KEYWORDS
    return name if is_plain else always_quoted(name)


def quote_value(text: str | None) -> str:
    if text is None:
        return "NULL"
    return ("E'" if "\\" in text else "'") + text.replace("'", "''").replace("\\", "\\\\") + "'"


def formatted(template: str, values: Sequence[str | None]) -> str:
    at = 0

    def take() -> str | None:
        nonlocal at
        if not 0 <= at < len(values):
            raise failed("format() has too few arguments")
        at += 1
        return values[at - 1]

    def filled(found: re.Match[str]) -> str:
        nonlocal at
        if found[0] == "%%":
            return "%"
        if not found[4]:
            raise failed("format() takes %s, %I, %L and %%")
        width = scalars.parse_integer((take() if found[3] == "*" else found[3]) or "0", 32)
        at = int(found[1]) - 1 if found[1] else at
        value = take()
        if value is None and found[4] == "I":
            raise failed("format() cannot print NULL as a name")
        if abs(width) > 1 << 20:
            raise unsupported("A width of over a million in format()")
        text = quote_value(value) if found[4] == "L" else quote_name(value or "") if found[4] == "I" else value or ""
        return text.ljust(abs(width)) if found[2] or width < 0 else text.rjust(width)

    return _FORMAT.sub(filled, template)


def encode(data: bytes, form: str) -> str:
    match form.lower():
        case "hex":
            return data.hex()
        case "base64":
            lines = base64.encodebytes(data).decode()
            return lines[:-1] if len(data) % 57 else lines
        case "escape":
            return "".join("\\\\" if byte == 92 else chr(byte) if 0 < byte < 128 else f"\\{byte:03o}" for byte in data)
    raise failed("an encoding is 'hex', 'base64' or 'escape'")


def decode(text: str, form: str) -> bytes:
    match form.lower():
        case "hex":
            return scalars.from_hex(text)
        case "escape":
            return scalars.from_escapes(text)
        case "base64":
            try:
                return base64.b64decode(re.sub(r"[ \t\r\n]", "", text).encode(), validate=True)
            except binascii.Error:
                raise invalid("base64", text) from None
    raise failed("an encoding is 'hex', 'base64' or 'escape'")


def _codec(name: str) -> str:
    codec = {"utf8": "utf-8", "latin1": "latin-1", "win1252": "cp1252"}.get(re.sub("[^a-z0-9]", "", name.lower()))
    if codec is None:
        raise unsupported("An encoding other than UTF8, LATIN1 and WIN1252")
    return codec


def convert_to(text: str, encoding: str) -> bytes:
    try:
        return text.encode(_codec(encoding))
    except UnicodeError:
        raise failed("a character has no equal in that encoding") from None


def convert_from(data: bytes, encoding: str) -> str:
    try:
        if 0 not in data:
            return data.decode(_codec(encoding))
    except UnicodeError:
        pass
    raise failed("bytes are not valid in that encoding")
