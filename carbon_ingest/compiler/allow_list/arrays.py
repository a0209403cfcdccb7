"""Arrays, which have one dimension and start at 1."""

from functools import partial

from carbon_ingest.compiler import printing
from carbon_ingest.compiler.allow_list.entry import Entry, entries
from carbon_ingest.compiler.allow_list.strings import joined_by
from carbon_ingest.compiler.comparisons import key_of
from carbon_ingest.compiler.fragments import Expr, filled, for_each, outside_lambdas
from carbon_ingest.compiler.types import BOOL, INT4, Type, array_of


def _key(value: Expr) -> Expr:
    return key_of(value, is_ordered=False)


def _by_keys(kind: Type | None, template: str, array: Expr, other: Expr, *more: Expr) -> Expr:
    """In the template, $0 is the array, $1 its keys, and $2 the key of the second argument."""
    return outside_lambdas(
        [array, other, *more],
        lambda items, sought, *rest: filled(kind or array.type, template, items, _key(items), _key(sought), *rest),
    )


def _to_string(array: Expr, separator: Expr, null: Expr | None = None) -> Expr:
    texts = for_each(array, printing.printed)
    if null:
        texts = filled(texts.type, "list_transform($0, lambda part: coalesce(part, $1))", texts, null)
    return joined_by(texts, separator)


def _unless_empty(value: str) -> str:
    return f"CASE WHEN $1 = 1 AND len($0) > 0 THEN CAST({value} AS INTEGER) END"


_IS_SOUGHT = "$1[place] IS NOT DISTINCT FROM $2"
_PLACES = f"CAST(list_filter(range(1, len($0) + 1), lambda place: {_IS_SOUGHT}) AS INTEGER[])"
_CONTAINS = "list_has_all($1, $2) AND list_count($2) = len($2)"
_CONCAT = "CASE WHEN $0 IS NOT NULL OR $1 IS NOT NULL THEN list_concat($0, $1) END"

ENTRIES: list[Entry] = [
    *entries("|| array_cat(array, array) -> array", _CONCAT),
    *entries("|| array_append(array, element) -> array", "list_concat($0, [$1])"),
    *entries("|| array_prepend(element, array) -> array", "list_concat([$0], $1)"),
    *entries("@>(array, array) -> bool", partial(_by_keys, BOOL, f"CASE WHEN $1 IS NOT NULL THEN {_CONTAINS} END")),
    *entries(
        "<@(array, array) -> bool",
        lambda inner, outer: _by_keys(BOOL, f"CASE WHEN $1 IS NOT NULL THEN {_CONTAINS} END", outer, inner),
    ),
    *entries("&&(array, array) -> bool", partial(_by_keys, BOOL, "list_has_any($1, $2)")),
    *entries("cardinality(array) -> int4", "CAST(len($0) AS INTEGER)"),
    *entries("array_length array_upper(array, dimension int4) -> int4", _unless_empty("len($0)")),
    *entries("array_lower(array, dimension int4) -> int4", _unless_empty("1")),
    *entries("array_ndims(array) -> int4", "CASE WHEN len($0) > 0 THEN 1 END"),
    *entries("array_dims(array) -> text", "CASE WHEN len($0) > 0 THEN '[1:' || len($0) || ']' END"),
    *entries("array_position(array, element) -> int4", partial(_by_keys, INT4, "list_position($1, $2)")),
    *entries("array_positions(array, element) -> int4[]", partial(_by_keys, array_of(INT4), _PLACES)),
    *entries(
        "array_remove(array, element) -> array",
        partial(_by_keys, None, f"list_filter($0, lambda item, place: NOT ({_IS_SOUGHT}))"),
    ),
    *entries(
        "array_replace(array, element, element) -> array",
        partial(
            _by_keys, None, f"list_transform($0, lambda item, place: CASE WHEN {_IS_SOUGHT} THEN $3 ELSE item END)"
        ),
    ),
    *entries("array_to_string(array, separator text, text?) -> text", _to_string),
    *entries("unnest(array) -> element", lambda array: array, kind="set"),
    *entries(
        "generate_subscripts(array, dimension int4) -> int4",
        "CASE WHEN $1 = 1 THEN CAST(range(1, len($0) + 1) AS INTEGER[]) END",
        kind="set",
    ),
]
