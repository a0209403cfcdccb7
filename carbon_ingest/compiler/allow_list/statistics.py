"""Sums, averages and statistics."""

from dataclasses import replace
from decimal import Decimal
from functools import partial

from carbon_ingest.compiler import casts, decimals
from carbon_ingest.compiler.allow_list.aggregation import Aggregation, count_of, plain
from carbon_ingest.compiler.allow_list.entry import Entry, entries
from carbon_ingest.compiler.allow_list.mathematics import FLOATS, INTEGERS, OVERFLOW
from carbon_ingest.compiler.callbacks import MICROS_OF, MONTHS_OF, in_python
from carbon_ingest.compiler.fragments import (
    Expr,
    fail,
    filled,
    held_as,
)
from carbon_ingest.compiler.types import FLOAT8, INT8, INTERVAL, NUMERIC, TEXT, decimal
from carbon_ingest.compiler.values import intervals, numerics
from carbon_ingest.model.relation import MAX_DIGITS

_LONG_SCALE = 120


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
        if not_finite is not None:
            return Decimal(str(not_finite))
        return None if digits is None else numerics.rounded(Decimal(f"{digits}e-{_LONG_SCALE}"), scale)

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
        MAX_DIGITS, decimals.digits_of(value)[1], "fixed" if is_fixed else "varying", is_rounded=value.type.is_rounded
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
        return in_python(intervals.divide, INTERVAL, _interval_total(call, value), count_of(call, value))
    total = decimals.exact(_total(call, value), always=True) if call.is_exact else _total(call, value)
    return decimals.divide(total, casts.converted(count_of(call, value), NUMERIC))


def _spread(is_sample: bool, is_root: bool, call: Aggregation, value: Expr) -> Expr:
    number = casts.converted(value, NUMERIC)
    number = decimals.exact(number, always=True) if call.is_exact else number
    sums = _total(call.of_all, number), _total(call, decimals.multiply(number, number))
    spread = partial(numerics.spread, is_sample=is_sample, is_root=is_root)
    return in_python(spread, replace(NUMERIC, is_rounded=True), count_of(call, value), *sums)


def _regression(template: str, call: Aggregation, y: Expr, x: Expr) -> Expr:
    """In the template, $0 is the count, and $1, $2 and $3 are the sums of squares of x, of y, and of their product."""
    count = held_as(INT8, call.of_all.of("regr_count", INT8, y, x))
    sums = [
        call.of(f"regr_{name}", FLOAT8, _squarable(y), _squarable(x)) for name in ("sxx", "syy", "sxy", "avgx", "avgy")
    ]
    sums[2] = filled(
        FLOAT8, "CASE WHEN isfinite($1) AND isfinite($2) THEN $0 ELSE CAST('NaN' AS DOUBLE) END", *sums[2:]
    )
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


_aggregates = partial(entries, kind="aggregate")
_EXACT_NUMBERS = (*INTEGERS, "numeric")
_SPREADS = {
    "var_samp variance": (True, False),
    "var_pop": (False, False),
    "stddev_samp stddev": (True, True),
    "stddev_pop": (False, True),
}

ENTRIES: list[Entry] = [
    *_aggregates("sum(T) -> int8", plain("sum", INT8), over=("int2", "int4"), is_sent=True),
    *_aggregates("sum(T) -> numeric", _total, over=("int8", "numeric"), is_sent=True),
    *_aggregates("sum(T) -> T", _float_total, over=FLOATS, is_sent=True),
    *_aggregates("sum(interval) -> interval", _interval_total, is_sent=True),
    *_aggregates(
        "sum(money) -> money",
        lambda call, value: call.of(
            "sum", replace(value.type, digits=(MAX_DIGITS, decimals.digits_of(value)[1])), value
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
    *_aggregates("regr_count(float8, float8) -> int8", plain("regr_count", INT8)),
    *(
        entry
        for name, template in _REGRESSIONS.items()
        for entry in _aggregates(f"{name}(float8, float8) -> float8", partial(_regression, template))
    ),
]
