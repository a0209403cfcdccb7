"""The aggregates that count, choose or collect values."""

from dataclasses import replace
from functools import partial

from carbon_ingest.compiler import casts, printing
from carbon_ingest.compiler.allow_list.aggregation import Aggregation, count_of, plain
from carbon_ingest.compiler.allow_list.entry import Entry, entries
from carbon_ingest.compiler.allow_list.jsons import as_jsonb, member
from carbon_ingest.compiler.allow_list.mathematics import INTEGERS
from carbon_ingest.compiler.comparisons import key_of
from carbon_ingest.compiler.constants import constant
from carbon_ingest.compiler.fragments import (
    Expr,
    filled,
    for_each,
    sql,
)
from carbon_ingest.compiler.refusals import unsupported
from carbon_ingest.compiler.types import (
    BOOL,
    JSON,
    TEXT,
    Type,
)


def _extreme(name: str, call: Aggregation, value: Expr) -> Expr:
    if value.type.name in ("bool", "uuid", "json", "jsonb", "bytea", "record") or value.type.name.endswith("range"):
        raise unsupported(
            f"The function {name}({value.type})",
            "Use bool_and or bool_or." if value.type == BOOL else "Cast it to text, or use ORDER BY with LIMIT 1.",
        )
    value = casts.converted(value, {"varchar": TEXT, "cidr": Type("inet")}.get(value.type.name, value.type))
    kind, key = value.type, key_of(value, is_ordered=True)
    if kind.name == "numeric" and kind.digits and kind.scale == "declared":
        kind = replace(kind, scale="fixed")
    return call.finish(
        kind, sql(t"{name}({value})" if key.warehouse == value.warehouse else t"arg_{name}({value}, {key})")
    )


def _string_agg(call: Aggregation, value: Expr, separator: Expr) -> Expr:
    if separator.is_constant:
        return filled(
            TEXT, "list_aggregate($0, 'string_agg', $1)", call.listed(value), constant(TEXT, separator.value or "")
        )
    # Each value but the first comes after the separator of its own row.
    pairs = call.of_all.listed(
        filled(TEXT, "CASE WHEN $0 IS NOT NULL THEN [coalesce($1, ''), $0] END", value, separator)
    )
    return filled(TEXT, "list_aggregate(flatten($0)[2:], 'string_agg', '')", pairs)


def _json_agg(call: Aggregation, value: Expr) -> Expr:
    if value.type.name not in ("array", "record"):
        return printing.json_list(call.listed(value), ", ")
    # Each array or row but the first starts a line.
    texts = (
        call.of_all.listed(printing.as_json(value))
        if value.type.element
        else for_each(call.listed(value), printing.as_json)
    )
    lines = (
        "list_transform($0, lambda item, place: coalesce(CASE WHEN place > 1 THEN e'\\n ' ELSE '' END || item, 'null'))"
    )
    return filled(JSON, f"'[' || array_to_string({lines}, ', ') || ']'", texts)


def _object_agg(call: Aggregation, key: Expr, value: Expr) -> Expr:
    return filled(JSON, "'{ ' || array_to_string($0, ', ') || ' }'", call.of_all.listed(member(key, value)))


_aggregates = partial(entries, kind="aggregate")

ENTRIES: list[Entry] = [
    *_aggregates("count() -> int8", count_of, is_sent=True),
    *_aggregates("count(any) -> int8", count_of, is_sent=True, takes_infinity=True),
    *_aggregates("min(element) -> element", partial(_extreme, "min"), is_sent=True, takes_infinity=True),
    *_aggregates("max(element) -> element", partial(_extreme, "max"), is_sent=True, takes_infinity=True),
    *_aggregates("bool_and every(bool) -> bool", plain("bool_and"), is_sent=True),
    *_aggregates("bool_or(bool) -> bool", plain("bool_or"), is_sent=True),
    *(
        entry
        for name in ("bit_and", "bit_or", "bit_xor")
        for entry in _aggregates(f"{name}(T) -> T", plain(name), over=INTEGERS)
    ),
    *_aggregates("any_value(element) -> element", plain("any_value"), takes_infinity=True),
    *_aggregates("array_agg(element) -> array", Aggregation.listed),
    *_aggregates("string_agg(text, separator text) -> text", _string_agg),
    *_aggregates("json_agg(any) -> json", _json_agg),
    *_aggregates("jsonb_agg(any) -> jsonb", lambda *given: as_jsonb(_json_agg(*given))),
    *_aggregates("json_object_agg(key any, any) -> json", _object_agg),
    *_aggregates("jsonb_object_agg(key any, any) -> jsonb", lambda *given: as_jsonb(_object_agg(*given))),
]
