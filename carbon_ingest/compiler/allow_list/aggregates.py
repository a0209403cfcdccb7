"""Aggregates and window functions. Each is built from DuckDB's own, through the `Aggregation` that it is given."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial

from carbon_ingest.compiler import casts, decimals, printing
from carbon_ingest.compiler.allow_list.entry import Entry, entries
from carbon_ingest.compiler.allow_list.jsons import as_jsonb, member
from carbon_ingest.compiler.allow_list.mathematics import FLOATS, INTEGERS, OVERFLOW
from carbon_ingest.compiler.callbacks import MICROS_OF, MONTHS_OF, in_python
from carbon_ingest.compiler.comparisons import is_own_key, key_of
from carbon_ingest.compiler.constants import constant
from carbon_ingest.compiler.fragments import (
    Expr,
    Sql,
    fail,
    filled,
    for_each,
    held_as,
    naming,
    outside_lambdas,
    sql,
    typed,
)
from carbon_ingest.compiler.refusals import unsupported
from carbon_ingest.compiler.types import (
    FLOAT8,
    INT4,
    INT8,
    INTERVAL,
    JSON,
    MOST_DIGITS,
    NUMERIC,
    TEXT,
    Type,
    array_of,
    decimal,
)
from carbon_ingest.compiler.values import intervals, numerics

_LONG_SCALE = 120
_NOTHING = Sql("", "")


@dataclass(frozen=True)
class Aggregation:
    """One call, with all that is written around its arguments."""

    finish: Callable[[Type, Sql], Expr]
    """Adds the call's FILTER and OVER to one of DuckDB's functions, and gives the value of that."""
    is_distinct: bool = False
    order: Sql = _NOTHING
    is_descending: bool = False
    """Of the one expression in WITHIN GROUP."""
    is_exact: bool = False

    def of(self, name: str, kind: Type, *values: Expr) -> Expr:
        if self.is_distinct and not all(map(is_own_key, values)):
            raise unsupported(
                f"DISTINCT in this aggregate of the type {values[0].type}", "Use SELECT DISTINCT in a subquery."
            )
        return self.finish(kind, sql(t"{name}({'DISTINCT ' * self.is_distinct}{values})"))

    @property
    def of_all(self) -> Aggregation:
        """For an aggregate that has to see every row."""
        if self.is_distinct:
            raise unsupported("DISTINCT in this aggregate", "Use SELECT DISTINCT in a subquery.")
        return self

    def listed(self, value: Expr) -> Expr:
        """The values in the call's order. Distinct ones are sorted if it has none, as PostgreSQL gives them."""
        kind, order = array_of(value.type), self.order
        if self.is_distinct and not order.warehouse:
            order = sql(t" ORDER BY {key_of(value, is_ordered=True)} NULLS LAST")
        values = self.finish(kind, sql(t"list({value}{order})"))
        if not self.is_distinct:
            return values
        first_of_each = "list_filter($0, lambda item, place: place = 1 OR $1[place] IS DISTINCT FROM $1[place - 1])"
        return outside_lambdas(
            [values], lambda items: filled(kind, first_of_each, items, key_of(items, is_ordered=False))
        )


def _plain(name: str, kind: Type | None = None) -> Callable[..., Expr]:
    def build(call: Aggregation, *values: Expr) -> Expr:
        return held_as(kind or values[0].type, call.of(name, kind or values[0].type, *values))

    return build


def _count(call: Aggregation, value: Expr | None = None) -> Expr:
    if value is None:
        return call.finish(INT8, sql(t"count(*)"))
    return call.finish(
        INT8, sql(t"count(DISTINCT {key_of(value, is_ordered=False)})" if call.is_distinct else t"count({value})")
    )


def _extreme(name: str, call: Aggregation, value: Expr) -> Expr:
    if value.type.name in ("bool", "uuid", "json", "jsonb", "bytea", "record") or value.type.name.endswith("range"):
        raise unsupported(f"The function {name}({value.type})", "Use bool_and or bool_or, or ORDER BY with LIMIT 1.")
    value = (
        casts.converted(value, Type({"varchar": "text", "cidr": "inet"}.get(value.type.name, "")))
        if value.type.name in ("varchar", "cidr")
        else value
    )
    kind, key = (
        replace(value.type, scale="fixed")
        if value.type.digits and value.type.scale == "declared" and value.type.name == "numeric"
        else value.type,
        key_of(value, is_ordered=True),
    )
    return call.finish(
        kind, sql(t"{name}({value})" if key.warehouse == value.warehouse else t"arg_{name}({value}, {key})")
    )


def _long_total(call: Aggregation, value: Expr) -> Expr:
    """Of numerics that are held as text. They are added as whole numbers of a very small unit."""
    fraction, too_long = (
        "split_part($0, '.', 2)",
        fail(f"a sum of numerics with over {_LONG_SCALE} decimal places is not supported"),
    )
    units = filled(
        TEXT,
        f"""CASE WHEN length({fraction}) > {_LONG_SCALE} THEN {too_long} WHEN $0 NOT IN ('NaN', 'Infinity', '-Infinity')
            THEN CAST(split_part($0, '.', 1) || rpad({fraction}, {_LONG_SCALE}, '0') AS BIGNUM) END""",
        value,
    )
    special = filled(FLOAT8, "CASE WHEN $0 IN ('NaN', 'Infinity', '-Infinity') THEN CAST($0 AS DOUBLE) END", value)

    def total(digits: str | None, scale: int, not_finite: float | None) -> Decimal | None:
        if not_finite is not None or digits is None:
            return (
                None
                if not_finite is None
                else Decimal(not_finite).copy_abs()
                if not_finite != not_finite
                else Decimal(not_finite)
            )
        return numerics.rounded(Decimal(f"{digits}e-{_LONG_SCALE}"), scale)

    parts = held_as(TEXT, call.of("sum", TEXT, units)), call.of("max", INT8, filled(INT8, f"length({fraction})", value))
    return in_python(
        total,
        replace(NUMERIC, is_rounded=value.type.is_rounded),
        *parts,
        call.of("sum", FLOAT8, special),
        takes_null=True,
    )


def _total(call: Aggregation, value: Expr) -> Expr:
    """A numeric sum of integers or numerics."""
    if value.type.is_long_numeric:
        return _long_total(call, value)
    is_fixed = value.type.name != "numeric" or value.type.has_fixed_scale
    kind = decimal(
        MOST_DIGITS, decimals.digits_of(value)[1], "fixed" if is_fixed else "varying", is_rounded=value.type.is_rounded
    )
    total = held_as(kind, call.of("sum", kind, value))
    return decimals.checked_total(total) if (value.type.digits or (0, 0))[0] > 26 else total


def _float_total(call: Aggregation, value: Expr) -> Expr:
    total, largest = call.of("sum", FLOAT8, value), call.of("max", FLOAT8, filled(FLOAT8, "abs($0)", value))
    checked = filled(FLOAT8, f"CASE WHEN NOT isfinite($0) AND isfinite($1) THEN {OVERFLOW} ELSE $0 END", total, largest)
    return casts.converted(checked, value.type)


def _squarable(value: Expr) -> Expr:
    """Whether PostgreSQL overflows on such a value depends on the order of the rows."""
    too_large = fail("an average or a statistic of floats beyond 1e150 is not supported")
    return filled(
        FLOAT8, f"CASE WHEN abs($0) > 1e150 AND isfinite($0) THEN {too_large} ELSE $0 END", held_as(FLOAT8, value)
    )


def _statistic(name: str, call: Aggregation, value: Expr) -> Expr:
    return call.of(name, FLOAT8, _squarable(value))


def _interval_total(call: Aggregation, value: Expr) -> Expr:
    parts = [call.of_all.of("sum", INT8, filled(INT8, part, value)) for part in (MONTHS_OF, "day($0)", MICROS_OF)]
    return filled(
        INTERVAL,
        "to_months(CAST($0 AS INTEGER)) + to_days(CAST($1 AS INTEGER)) + to_microseconds(CAST($2 AS BIGINT))",
        *parts,
    )


def _average(call: Aggregation, value: Expr) -> Expr:
    if value.type.name == "interval":
        return in_python(intervals.divide, INTERVAL, _interval_total(call, value), _count(call, value))
    total = decimals.exact(_total(call, value), always=True) if call.is_exact else _total(call, value)
    return decimals.divide(total, casts.converted(_count(call, value), NUMERIC))


def _spread(is_sample: bool, is_root: bool, call: Aggregation, value: Expr) -> Expr:
    number = casts.converted(value, NUMERIC)
    number = decimals.exact(number, always=True) if call.is_exact else number
    sums = _total(call.of_all, number), _total(call, decimals.multiply(number, number))
    spread = partial(numerics.spread, is_sample=is_sample, is_root=is_root)
    return in_python(spread, replace(NUMERIC, is_rounded=True), _count(call, value), *sums)


def _regression(template: str, call: Aggregation, y: Expr, x: Expr) -> Expr:
    """In the template, $0 is the count, and $1, $2 and $3 are the sums of squares of x, of y, and of their product."""
    count = held_as(INT8, call.of_all.of("regr_count", INT8, y, x))
    sums = [
        call.of(f"regr_{name}", FLOAT8, _squarable(y), _squarable(x)) for name in ("sxx", "syy", "sxy", "avgx", "avgy")
    ]
    return filled(FLOAT8, f"CASE WHEN $0 > 0 THEN {template} END", count, *sums)


_REGRESSIONS = {
    "regr_sxx": "$1",
    "regr_syy": "$2",
    "regr_sxy": "$3",
    "regr_avgx": "$4",
    "regr_avgy": "$5",
    "covar_pop": "$3 / $0",
    "covar_samp": "$3 / nullif($0 - 1, 0)",
    "corr": "CASE WHEN $1 <> 0 AND $2 <> 0 THEN $3 / sqrt($1 * $2) END",
    "regr_r2": "CASE WHEN $1 = 0 THEN NULL WHEN $2 = 0 THEN 1 ELSE $3 * $3 / ($1 * $2) END",
    "regr_slope": "$3 / nullif($1, 0)",
    "regr_intercept": "$5 - $4 * $3 / nullif($1, 0)",
}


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
    if value.type.element:
        return printing.json_list(call.of_all.listed(printing.as_json(value)), ", \n ")
    return printing.json_list(call.listed(value), ", \n " if value.type.name == "record" else ", ")


def _object_agg(call: Aggregation, key: Expr, value: Expr) -> Expr:
    return filled(JSON, "'{ ' || array_to_string($0, ', ') || ' }'", call.of_all.listed(member(key, value)))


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


_aggregates = partial(entries, kind="aggregate")
_ordered = partial(entries, kind="ordered")
_windows = partial(entries, kind="window")
_EXACT_NUMBERS = (*INTEGERS, "numeric")
_SPREADS = {
    "var_samp variance": (True, False),
    "var_pop": (False, False),
    "stddev_samp stddev": (True, True),
    "stddev_pop": (False, True),
}

AGGREGATES: list[Entry] = [
    *_aggregates("count() -> int8", _count, is_sent=True),
    *_aggregates("count(any) -> int8", _count, is_sent=True, takes_infinity=True),
    *_aggregates("min(element) -> element", partial(_extreme, "min"), is_sent=True, takes_infinity=True),
    *_aggregates("max(element) -> element", partial(_extreme, "max"), is_sent=True, takes_infinity=True),
    *_aggregates("sum(T) -> int8", _plain("sum", INT8), over=("int2", "int4"), is_sent=True),
    *_aggregates("sum(T) -> numeric", _total, over=("int8", "numeric"), is_sent=True),
    *_aggregates("sum(T) -> T", _float_total, over=FLOATS, is_sent=True),
    *_aggregates("sum(interval) -> interval", _interval_total, is_sent=True),
    *_aggregates(
        "sum(money) -> money",
        lambda call, value: call.of(
            "sum", replace(value.type, digits=(MOST_DIGITS, decimals.digits_of(value)[1])), value
        ),
        is_sent=True,
    ),
    *_aggregates("avg(T) -> numeric", _average, over=_EXACT_NUMBERS, is_sent=True),
    *_aggregates("avg(T) -> float8", partial(_statistic, "avg"), over=FLOATS, is_sent=True),
    *_aggregates("avg(interval) -> interval", _average, is_sent=True),
    *(
        entry
        for names, how in _SPREADS.items()
        for entry in (
            *_aggregates(f"{names}(T) -> numeric", partial(_spread, *how), over=_EXACT_NUMBERS),
            *_aggregates(f"{names}(float8) -> float8", partial(_statistic, names.split()[0])),
        )
    ),
    *_aggregates("regr_count(float8, float8) -> int8", _plain("regr_count", INT8)),
    *(
        entry
        for name, template in _REGRESSIONS.items()
        for entry in _aggregates(f"{name}(float8, float8) -> float8", partial(_regression, template))
    ),
    *_aggregates("bool_and every(bool) -> bool", _plain("bool_and"), is_sent=True),
    *_aggregates("bool_or(bool) -> bool", _plain("bool_or"), is_sent=True),
    *(
        entry
        for name in ("bit_and", "bit_or", "bit_xor")
        for entry in _aggregates(f"{name}(T) -> T", _plain(name), over=INTEGERS)
    ),
    *_aggregates("any_value(element) -> element", _plain("any_value"), takes_infinity=True),
    *_aggregates("array_agg(element) -> array", Aggregation.listed),
    *_aggregates("string_agg(text, separator text) -> text", _string_agg),
    *_aggregates("json_agg(any) -> json", _json_agg),
    *_aggregates("jsonb_agg(any) -> jsonb", lambda *given: as_jsonb(_json_agg(*given))),
    *_aggregates("json_object_agg(key any, any) -> json", _object_agg),
    *_aggregates("jsonb_object_agg(key any, any) -> jsonb", lambda *given: as_jsonb(_object_agg(*given))),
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


def _positive(name: str, number: Expr) -> Expr:
    return filled(
        INT4, f"CASE WHEN $0 <= 0 THEN {fail(f'the number given to {name} must be above zero')} ELSE $0 END", number
    )


WINDOWS: list[Entry] = [
    *(
        entry
        for name in ("row_number", "rank", "dense_rank")
        for entry in _windows(f"{name}() -> int8", _plain(name, INT8))
    ),
    *(
        entry
        for name in ("percent_rank", "cume_dist")
        for entry in _windows(f"{name}() -> float8", _plain(name, FLOAT8))
    ),
    *_windows("ntile(count int4!) -> int4", lambda call, count: _plain("ntile")(call, _positive("ntile", count))),
    *(
        entry
        for name in ("lag", "lead")
        for entry in _windows(f"{name}(element, offset int4?, element?) -> element", _plain(name), takes_infinity=True)
    ),
    *(
        entry
        for name in ("first_value", "last_value")
        for entry in _windows(f"{name}(element) -> element", _plain(name), takes_infinity=True)
    ),
    *_windows(
        "nth_value(element, number int4) -> element",
        lambda call, value, number: _plain("nth_value")(call, value, _positive("nth_value", number)),
    ),
]
