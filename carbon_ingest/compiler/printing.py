"""The text that PostgreSQL prints for a value, and its JSON."""

from functools import partial

from carbon_ingest.compiler import decimals
from carbon_ingest.compiler.callbacks import in_python
from carbon_ingest.compiler.constants import PRINTERS, constant
from carbon_ingest.compiler.fragments import Expr, fields_of, filled, for_each, reusing, typed
from carbon_ingest.compiler.refusals import unsupported
from carbon_ingest.compiler.types import FLOAT_BITS, INTEGER_BITS, JSON, JSONS, MOMENTS, TEXT, TIMESTAMPS, array_of
from carbon_ingest.compiler.values import calendar, containers, jsons

_TEMPLATES = {
    **dict.fromkeys((*INTEGER_BITS, "uuid", "time"), "CAST($0 AS VARCHAR)"),
    "bool": "CASE $0 WHEN true THEN 't' WHEN false THEN 'f' END",
    "bytea": r"'\x' || lower(hex($0))",
}
IS_MODERN = "$0 >= DATE '0001-01-01' AND $0 < DATE '10000-01-01'"
"""Whether DuckDB prints this date or timestamp as PostgreSQL does."""


def texts(values: list[Expr]) -> Expr:
    return typed(array_of(TEXT), t"CAST([{values}] AS VARCHAR[])")


def printed(value: Expr) -> Expr:
    """What concat and format show. For a few types a cast to text gives something else."""
    kind = value.type
    if kind.element:
        return in_python(containers.array_text, TEXT, for_each(value, printed))
    if kind.name == "record":
        return _unless_null(value, in_python(containers.row_text, TEXT, texts(list(map(printed, fields_of(value))))))
    if kind.name == "money" or kind.own_name == "time with time zone":
        raise unsupported(f"The text of a value of the type {kind}", "Cast money to numeric first.")
    if kind.name == "numeric":
        if kind.digits and kind.scale == "varying":
            raise decimals.NeedsExactScale
        return typed(TEXT, decimals.printed(value))
    if kind.name in _TEMPLATES:
        return filled(TEXT, _TEMPLATES[kind.name], value)
    if kind.name in MOMENTS:
        zone = " || '+00'" if kind.name == "timestamptz" else ""
        template = f"CASE WHEN {IS_MODERN} THEN CAST($0 AS VARCHAR){zone} ELSE $1 END"
        return reusing(
            [value], lambda moment: filled(TEXT, template, moment, in_python(PRINTERS[kind.name], TEXT, moment))
        )
    if kind.name == "float8" and not value.is_constant:
        template = (
            r"CASE WHEN abs($0) BETWEEN 1e-3 AND 1e14 THEN regexp_replace(CAST($0 AS VARCHAR), '\.0$', '') ELSE $1 END"
        )
        return reusing(
            [value], lambda number: filled(TEXT, template, number, in_python(PRINTERS["float8"], TEXT, number))
        )
    if kind.name in PRINTERS:
        return in_python(PRINTERS[kind.name], TEXT, value)
    return constant(TEXT, value.value) if value.is_constant else typed(TEXT, value)


def _unless_null(row: Expr, made: Expr) -> Expr:
    return made if row.parts else filled(made.type, "CASE WHEN $0 IS NOT NULL THEN $1 END", row, made)


def json_or_null(value: Expr) -> Expr:
    return filled(JSON, "coalesce($0, 'null')", as_json(value))


def json_list(array: Expr, separator: str) -> Expr:
    return filled(JSON, f"'[' || array_to_string($0, '{separator}') || ']'", for_each(array, json_or_null))


def as_json(value: Expr) -> Expr:
    """to_json."""
    kind = value.type
    if kind.element:
        return json_list(value, ",")
    if kind.name == "record":
        members = [
            filled(TEXT, "$0 || $1", constant(TEXT, f"{jsons.quoted(name)}:"), json_or_null(field))
            for (name, _), field in zip(kind.fields, fields_of(value), strict=True)
        ]
        return _unless_null(value, filled(JSON, "'{' || array_to_string($0, ',') || '}'", texts(members)))
    if kind.name in JSONS:
        return typed(JSON, value)
    if kind.name in ("bool", *INTEGER_BITS):
        return filled(JSON, "CAST($0 AS VARCHAR)", value)
    if kind.name in ("numeric", *FLOAT_BITS):
        return filled(
            JSON,
            """CASE WHEN $0 IN ('NaN', 'Infinity', '-Infinity') THEN '"' || $0 || '"' ELSE $0 END""",
            printed(value),
        )
    if kind.name == "other":
        raise unsupported(f"The JSON of a value of the type {kind}", "Cast it to text first.")
    if kind.name in TIMESTAMPS:
        zone = "+00:00" if kind.name == "timestamptz" else ""
        return in_python(
            jsons.quoted, JSON, in_python(partial(calendar.timestamp_text, zone=zone, between="T"), TEXT, value)
        )
    return in_python(jsons.quoted, JSON, printed(value))
