"""Arithmetic and mathematical functions."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from functools import partial

from carbon_ingest.compiler import decimals
from carbon_ingest.compiler.allow_list.entry import Entry, Python, entries
from carbon_ingest.compiler.callbacks import in_python
from carbon_ingest.compiler.fragments import Expr, fail, filled, held_as, typed
from carbon_ingest.compiler.refusals import failed
from carbon_ingest.compiler.types import FLOAT_BITS, INT4, INTEGER_BITS, NUMERIC, Type
from carbon_ingest.compiler.values import numerics, scalars
from carbon_ingest.model.relation import MAX_DIGITS

INTEGERS, FLOATS = tuple(INTEGER_BITS), tuple(FLOAT_BITS)
OVERFLOW, UNDERFLOW = fail("a float overflows"), fail("a float underflows")

_ZERO = fail("division by zero")
_OUT_OF_DOMAIN = fail("an argument is out of a function's range")
_LONGEST_SERIES = 10_000_000
_TOO_LONG = (
    f"a series of over {_LONGEST_SERIES:,} values is not supported, except in FROM and between integer constants"
)


def _float_arithmetic(symbol: str, kind: str) -> str:
    """DuckDB would give infinity or zero where PostgreSQL fails."""
    result = f"(CAST($0 AS {kind}) {symbol} CAST($1 AS {kind}))"
    zero = f"WHEN $1 = 0 AND NOT isnan($0) THEN {_ZERO} " if symbol == "/" else ""
    lost = {"*": "$1 <> 0", "/": "isfinite($1)"}.get(symbol)
    underflow = f"WHEN {result} = 0 AND $0 <> 0 AND {lost} THEN {UNDERFLOW} " if lost else ""
    return f"CASE {zero}WHEN isinf({result}) AND isfinite($0) AND isfinite($1) THEN {OVERFLOW} {underflow}ELSE {result} END"


def _within(condition: str, result: str) -> str:
    return f"CASE WHEN isnan($0) THEN $0 WHEN NOT ({condition}) THEN {_OUT_OF_DOMAIN} ELSE {result} END"


def _checked(result: str, is_lost: str = "false") -> str:
    return f"""CASE WHEN isinf({result}) AND isfinite($0) THEN {OVERFLOW}
        WHEN {result} = 0 AND {is_lost} THEN {UNDERFLOW} ELSE {result} END"""


def _shifts(name: str) -> list[Entry]:
    """As in C: the count wraps round, and bits that are shifted out are lost."""
    bits = INTEGER_BITS[name]
    count, half = f"($1 & {max(bits, 32) - 1})", 2 ** (bits - 1)
    left = f"((CAST($0 AS HUGEINT) * (CAST(1 AS HUGEINT) << {count}) + {half}) & {2 * half - 1}) - {half}"
    return [
        *entries(">>(T, shift int4) -> T", f"CAST(CAST($0 AS BIGINT) >> {count} AS $T)", over=[name]),
        *entries("<<(T, shift int4) -> T", f"CAST({left} AS $T)", over=[name]),
    ]


_POWER = f"""CASE WHEN $0 = 0 AND $1 < 0 THEN {fail("zero raised to a negative power is undefined")}
    WHEN $0 < 0 AND floor($1) <> $1 THEN {fail("a negative number raised to a fraction has no real result")}
    WHEN NOT isfinite($0) OR NOT isfinite($1) THEN pow($0, $1) WHEN isinf(pow($0, $1)) THEN {OVERFLOW}
    WHEN pow($0, $1) = 0 AND $0 <> 0 THEN {UNDERFLOW} ELSE pow($0, $1) END"""


def _rounding(function: Callable[..., Decimal]) -> Callable[..., Expr]:
    return partial(in_python, function, replace(NUMERIC, is_rounded=True))


def _float_bucket(value: float, low: float, high: float, count: int) -> int:
    found = numerics.bucket(Decimal(value), Decimal(low), Decimal(high), count)
    if not 0 < found <= count:
        return scalars.within(found, 32)
    halve = 2 if math.isinf(high - low) else 1
    return min(int(count * ((value / halve - low / halve) / (high / halve - low / halve))), count - 1) + 1


def _numeric_series(start: Decimal, stop: Decimal, step: Decimal = numerics.ONE) -> list[Decimal]:
    if not all(value.is_finite() for value in (start, stop, step)) or not step:
        raise failed("generate_series takes finite numbers, and a step that is not zero")
    steps = numerics.floor(numerics.divide(numerics.subtract(stop, start), step))
    check_series(steps)
    values = [
        numerics.add(start, numerics.multiply(step, Decimal(at))) if at else start for at in range(int(steps) + 1)
    ]
    return [value for value in values if (value <= stop if step > 0 else value >= stop)]


def check_series(length: Decimal | int) -> None:
    if length > _LONGEST_SERIES:
        raise failed(_TOO_LONG)


def _money(symbol: str, left: Expr, right: Expr) -> Expr:
    kind = Type("money", digits=(MAX_DIGITS, decimals.digits_of(left)[1]), scale="declared")
    return filled(kind, f"$0 {symbol} $1", held_as(kind, left), held_as(kind, right))


def _scale(value: Expr) -> Expr:
    if value.type.digits and value.type.scale == "varying":
        raise decimals.NeedsExactScale
    return in_python(lambda number: numerics.scale(number) if number.is_finite() else None, INT4, value)


def _trim_scale(value: Expr) -> Expr:
    if value.type.digits:
        return typed(replace(value.type, scale="trimmed"), value)
    return in_python(numerics.trimmed, NUMERIC, value)


def _integer_folds(bits: int, symbol: str) -> Callable[[int, int], int]:
    function = {"+": operator.add, "-": operator.sub, "*": operator.mul}[symbol]
    return lambda left, right: scalars.within(function(left, right), bits)


_SERIES = f"""CASE WHEN $2 = 0 AND $0 IS NOT NULL AND $1 IS NOT NULL THEN {fail("the step of a series cannot be zero")}
    WHEN (CAST($1 AS DOUBLE) - $0) / $2 > {_LONGEST_SERIES} THEN {fail(_TOO_LONG)}
    ELSE CAST(generate_series($0, $1, $2) AS $T[]) END"""

ENTRIES: list[Entry] = [
    *(
        entry
        for symbol in "+-*"
        for name, bits in INTEGER_BITS.items()
        for entry in entries(
            f"{symbol}(T, T) -> T", f"$0 {symbol} $1", over=[name], is_sent=True, folds=_integer_folds(bits, symbol)
        )
    ),
    *entries("/(T, T) -> T", "$0 // $1", over=INTEGERS, is_sent=True),
    *entries("% mod(T, T) -> T", "$0 % $1", over=INTEGERS, is_sent=True),
    *(
        entry
        for symbol in "+-*/"
        for left, right in (("float4", "float4"), ("float8", "float8"), ("float4", "float8"), ("float8", "float4"))
        for entry in entries(
            f"{symbol}({left}, {right}) -> {max(left, right)}",
            _float_arithmetic(symbol, Type(max(left, right)).held_as),
            is_sent=True,
        )
    ),
    *entries("+(numeric, numeric) -> numeric", decimals.add, is_sent=True),
    *entries("-(numeric, numeric) -> numeric", decimals.subtract, is_sent=True),
    *entries("*(numeric, numeric) -> numeric", decimals.multiply, is_sent=True),
    *entries("/(numeric, numeric) -> numeric", decimals.divide, is_sent=True, divides=True),
    *entries("% mod(numeric, numeric) -> numeric", decimals.remainder, is_sent=True),
    *entries("div(numeric, numeric) -> numeric", Python(numerics.whole_quotient)),
    *entries("+(money, money) -> money", partial(_money, "+"), is_sent=True),
    *entries("-(money, money) -> money", partial(_money, "-"), is_sent=True),
    *entries("+(T) -> T", lambda value: value, over=(*INTEGERS, *FLOATS, "numeric"), is_sent=True),
    *entries("-(T) -> T", "-$0", over=(*INTEGERS, *FLOATS), is_sent=True),
    *entries("-(numeric) -> numeric", partial(decimals.unary, "-$0", Decimal.copy_negate), is_sent=True),
    *entries("@ abs(T) -> T", "abs($0)", over=(*INTEGERS, *FLOATS), is_sent=True),
    *entries("@ abs(numeric) -> numeric", partial(decimals.unary, "abs($0)", Decimal.copy_abs), is_sent=True),
    *entries("&(T, T) -> T", "$0 & $1", over=INTEGERS, is_sent=True),
    *entries("|(T, T) -> T", "$0 | $1", over=INTEGERS, is_sent=True),
    *entries("#(T, T) -> T", "xor($0, $1)", over=INTEGERS, is_sent=True),
    *entries("~(T) -> T", "~$0", over=INTEGERS, is_sent=True),
    *(entry for name in INTEGERS for entry in _shifts(name)),
    *entries("gcd(T, T) -> T", "CAST(gcd(CAST($0 AS HUGEINT), $1) AS $T)", over=("int4", "int8")),
    *entries("lcm(T, T) -> T", "CAST(lcm(CAST($0 AS HUGEINT), $1) AS $T)", over=("int4", "int8")),
    *entries(
        "round(numeric, digits int4?) -> numeric",
        decimals.rounded,
        is_sent=True,
        if_not_exact=decimals.rounded_to_decimal,
    ),
    *entries("trunc(numeric, digits int4?) -> numeric", decimals.truncated, is_sent=True),
    *entries("ceil ceiling(numeric) -> numeric", decimals.ceiling, is_sent=True),
    *entries("floor(numeric) -> numeric", decimals.floor, is_sent=True),
    *entries(
        "round(float8) -> float8",
        "CASE WHEN abs($0 - trunc($0)) = 0.5 THEN 2 * round($0 / 2) ELSE round($0) END",
        is_sent=True,
    ),
    *entries("trunc(float8) -> float8", "trunc($0)", is_sent=True),
    *entries("ceil ceiling(float8) -> float8", "ceil($0)", is_sent=True),
    *entries("floor(float8) -> float8", "floor($0)", is_sent=True),
    *entries("sign(float8) -> float8", "CAST(sign($0) AS DOUBLE)"),
    *entries("sign(numeric) -> numeric", Python(numerics.sign)),
    *entries("scale(numeric) -> int4", _scale),
    *entries("min_scale(numeric) -> int4", lambda value: _scale(_trim_scale(value))),
    *entries("trim_scale(numeric) -> numeric", _trim_scale),
    *entries("|/ sqrt(float8) -> float8", _within("$0 >= 0", "sqrt($0)")),
    *entries("sqrt(numeric) -> numeric", _rounding(numerics.square_root)),
    *entries("||/ cbrt(float8) -> float8", "cbrt($0)"),
    *entries("exp(float8) -> float8", _checked("exp($0)", "isfinite($0)")),
    *entries("exp(numeric) -> numeric", _rounding(numerics.exponential)),
    *entries("ln(float8) -> float8", _within("$0 > 0", "ln($0)")),
    *entries("ln(numeric) -> numeric", _rounding(numerics.natural_logarithm)),
    *entries("log log10(float8) -> float8", _within("$0 > 0", "log10($0)")),
    *entries("log log10(numeric) -> numeric", _rounding(partial(numerics.logarithm, Decimal(10)))),
    *entries("log(base numeric, numeric) -> numeric", _rounding(numerics.logarithm)),
    *entries("^ pow power(float8, float8) -> float8", _POWER),
    *entries("^ pow power(numeric, exponent numeric) -> numeric", _rounding(numerics.power)),
    *entries("factorial(count int8) -> numeric", Python(numerics.factorial)),
    *entries("width_bucket(operand float8, low float8, high float8, count int4) -> int4", Python(_float_bucket)),
    *entries(
        "width_bucket(numeric, numeric, numeric, count int4) -> int4",
        Python(lambda *given: scalars.within(numerics.bucket(*given), 32)),
    ),
    *entries("pi() -> float8", "pi()"),
    *entries("random() -> float8", "random()", is_volatile=True),
    *entries("degrees(float8) -> float8", _checked("($0 / (pi() / 180))")),
    *entries("radians(float8) -> float8", _checked("($0 * (pi() / 180))", "$0 <> 0")),
    *(
        entry
        for name in ("sin", "cos", "tan")
        for entry in entries(f"{name}(float8) -> float8", _within("isfinite($0)", f"{name}($0)"))
    ),
    *entries("cot(float8) -> float8", _within("isfinite($0)", "1 / tan($0)")),
    *(
        entry
        for name in ("asin", "acos", "atanh")
        for entry in entries(f"{name}(float8) -> float8", _within("abs($0) <= 1", f"{name}($0)"))
    ),
    *(
        entry
        for name in ("atan", "sinh", "cosh", "tanh", "asinh")
        for entry in entries(f"{name}(float8) -> float8", f"{name}($0)")
    ),
    *entries("acosh(float8) -> float8", _within("$0 >= 1", "acosh($0)")),
    *entries("atan2(float8, float8) -> float8", "atan2($0, $1)"),
    *entries(
        "generate_series(start T, stop T, step T = '1') -> T",
        _SERIES,
        over=("int4", "int8"),
        kind="set",
    ),
    *entries(
        "generate_series(start numeric, stop numeric, step numeric?) -> numeric", Python(_numeric_series), kind="set"
    ),
]
