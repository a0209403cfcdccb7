"""The aggregates that take WITHIN GROUP."""

from collections.abc import Callable
from functools import partial

from carbon_ingest.compiler.allow_list.aggregation import Aggregation
from carbon_ingest.compiler.allow_list.entry import Entry, entries
from carbon_ingest.compiler.callbacks import in_python
from carbon_ingest.compiler.comparisons import key_of
from carbon_ingest.compiler.fragments import (
    Expr,
    fail,
    filled,
    for_each,
    naming,
    typed,
)
from carbon_ingest.compiler.types import (
    FLOAT8,
    array_of,
)
from carbon_ingest.compiler.values import intervals


def _sorted(call: Aggregation, value: Expr) -> Expr:
    """The values of WITHIN GROUP that are not NULL, in its order."""
    kind = array_of(value.type)
    if key_of(value, is_ordered=True).warehouse != value.warehouse:
        return filled(kind, "list_filter($0, lambda item: item IS NOT NULL)", call.listed(value))
    direction = "DESC" if call.is_descending else "ASC"
    return filled(
        kind, f"list_sort(list_filter($0, lambda item: item IS NOT NULL), '{direction}')", call.of("list", kind, value)
    )


def _between_intervals(low: intervals.Interval, high: intervals.Interval, share: float) -> intervals.Interval:
    return intervals.total([low, intervals.multiply(intervals.total([high, intervals.negated(low)]), share)])


def _discrete(values: Expr, fraction: Expr) -> Expr:
    return filled(
        values.type.scalar, "$0[CASE WHEN $1 = 0 THEN 1 ELSE CAST(ceil($1 * len($0)) AS BIGINT) END]", values, fraction
    )


def _continuous(values: Expr, fraction: Expr) -> Expr:
    kind, place = values.type.scalar, "($1 * (len($0) - 1))"
    low, high = (
        filled(kind, f"$0[CAST({name}({place}) AS BIGINT) + 1]", values, fraction) for name in ("floor", "ceil")
    )
    share = filled(FLOAT8, f"{place} - floor({place})", values, fraction)
    if kind.name == "interval":
        return in_python(_between_intervals, kind, low, high, share)
    return filled(kind, "CASE WHEN $2 = 0 THEN $0 ELSE $0 + $2 * ($1 - $0) END", low, high, share)


def _percentile(pick: Callable[[Expr, Expr], Expr], call: Aggregation, fraction: Expr, value: Expr) -> Expr:
    def one(values: Expr, share: Expr) -> Expr:
        return pick(
            values,
            filled(
                FLOAT8,
                f"CASE WHEN $0 NOT BETWEEN 0 AND 1 THEN {fail('a percentile lies between 0 and 1')} ELSE $0 END",
                share,
            ),
        )

    def build(values: Expr, shares: Expr) -> Expr:
        if not shares.type.element:
            return one(values, shares)
        return filled(values.type, "CASE WHEN len($0) > 0 THEN $1 END", values, for_each(shares, partial(one, values)))

    return naming([_sorted(call, value), fraction], {0}, build)


def _mode(call: Aggregation, value: Expr) -> Expr:
    key = key_of(value, is_ordered=True)
    counts = call.of("histogram", key.type, key)
    keys, sizes = (
        f"list_reverse(map_{part}($0))" if call.is_descending else f"map_{part}($0)" for part in ("keys", "values")
    )
    best = filled(key.type, f"{keys}[list_position({sizes}, list_max({sizes}))]", counts)
    if key.warehouse == value.warehouse:
        return typed(value.type, best)
    values = call.of("list", array_of(value.type), value)
    return filled(value.type, "$0[list_position($1, $2)]", values, key_of(values, is_ordered=True), best)


_ordered = partial(entries, kind="ordered")

ENTRIES: list[Entry] = [
    *_ordered("percentile_disc(fraction float8, element) -> element", partial(_percentile, _discrete)),
    *_ordered("percentile_disc(fractions float8[], element) -> array", partial(_percentile, _discrete)),
    *_ordered(
        "percentile_cont(fraction float8, T) -> T", partial(_percentile, _continuous), over=("float8", "interval")
    ),
    *_ordered(
        "percentile_cont(fractions float8[], T) -> T[]", partial(_percentile, _continuous), over=("float8", "interval")
    ),
    *_ordered("mode(element) -> element", _mode),
]
