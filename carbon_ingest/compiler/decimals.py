"""`numeric` arithmetic. DuckDB does it in DECIMALs where they can hold the exact result, and Python does the rest.

A product or a quotient is given a DECIMAL that nearly always holds it. If it does not, the query fails with
`does_not_fit`, and is compiled again as exact: such numerics are then held as text.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial

from carbon_ingest.compiler.callbacks import in_python
from carbon_ingest.compiler.constants import constant, constant_as
from carbon_ingest.compiler.fragments import (
    Expr,
    fail,
    filled,
    for_each,
    held_as,
    naming,
    outside_lambdas,
    paired,
    reusing,
    typed,
)
from carbon_ingest.compiler.types import INT4, NUMERIC, Type, array_of, decimal
from carbon_ingest.compiler.values import numerics
from carbon_ingest.model.engine import TOO_LARGE
from carbon_ingest.model.relation import MAX_DIGITS, ROOMY_SCALE

QUOTIENT_SCALE = 24
QUOTIENT = decimal(MAX_DIGITS, QUOTIENT_SCALE, "varying", is_rounded=True)

_LARGEST_PRODUCT_SCALE = 26
_SHORT_SCALE = 6
_INT64_DIGITS = 18
_POWERS = f"CAST([{', '.join(str(10**power) for power in range(MAX_DIGITS))}] AS HUGEINT[])"


class NeedsExactScale(Exception):
    """The query prints a numeric whose scale a DECIMAL has not kept, so it must be compiled as exact."""


def digits_of(value: Expr) -> tuple[int, int]:
    """The digits before and after the point."""
    precision, scale = value.type.digits or (0, 0)
    return precision - scale, scale


def printed(value: Expr) -> Expr:
    """The same number, held as text."""
    kind = replace(NUMERIC, is_rounded=value.type.is_rounded)
    if not value.type.digits:
        return value
    if value.is_constant:
        return constant_as(kind, value.value)
    # DuckDB prints no zero before the point unless the type has room for one.
    text = f"CAST(CAST($0 AS DECIMAL(38,{digits_of(value)[1]})) AS VARCHAR)"
    if not digits_of(value)[0]:
        text = rf"regexp_replace({text}, '^(-?)\.', '\10.')"
    if digits_of(value)[1] and not value.type.has_fixed_scale:
        text = f"rtrim(rtrim({text}, '0'), '.')"
    return typed(kind, paired(filled(kind, text, value), value))


def exact(value: Expr, *, always: bool = False) -> Expr:
    """An operand of an exact query. A short DECIMAL stays one, since nothing but a quotient of it can fail to fit."""
    kind = value.type.scalar
    if kind.name != "numeric" or not kind.digits:
        return value
    if kind.has_fixed_scale and kind.digits[0] <= _INT64_DIGITS and not always:
        return value
    if value.type.element:
        return typed(array_of(NUMERIC), paired(for_each(value, printed), value))
    return printed(value)


def common_type(kinds: Sequence[Type]) -> Type:
    is_rounded = any(kind.is_rounded for kind in kinds)
    held = [kind.digits for kind in kinds if kind.digits]
    if len(set(kinds)) == 1:
        return kinds[0]
    if len(held) < len(kinds) or max(scale for _, scale in held) > _LARGEST_PRODUCT_SCALE:
        return replace(NUMERIC, is_rounded=is_rounded)
    whole, scales = max(precision - scale for precision, scale in held), {scale for _, scale in held}
    is_fixed = len(scales) == 1 and all(kind.has_fixed_scale for kind in kinds)
    return decimal(whole + max(scales), max(scales), "fixed" if is_fixed else "varying", is_rounded=is_rounded)


def widened(value: Expr, kind: Type) -> Expr:
    """The same number, in a type from `common_type`."""
    if not kind.digits:
        return typed(kind, printed(value)) if not value.is_constant else constant_as(kind, value.value)
    if value.is_constant:
        return constant_as(kind, value.value)
    return replace(value if value.type.digits == kind.digits else held_as(kind, value), type=kind, column=value.column)


def fitted(value: Expr, kind: Type, room: str = "its 38 digits") -> Expr:
    """The same number in this DECIMAL, or else an error."""
    precision, scale = kind.digits or (0, 0)
    if value.type.digits and digits_of(value)[1] <= scale:
        return held_as(kind, value)
    fit = partial(numerics.fitted, precision=precision, digits=scale, may_round=value.type.is_rounded, room=room)
    return in_python(fit, kind, value)


def _in_python(function: Callable[..., Decimal], *values: Expr, rounds: bool = False) -> Expr:
    is_rounded = rounds or any(value.type.is_rounded for value in values)
    return in_python(function, replace(NUMERIC, is_rounded=is_rounded), *values)


def _needs_python(*values: Expr) -> bool:
    return any(value.type.is_long_numeric for value in values) or all(value.is_constant for value in values)


def _result(whole: int, scale: int, *values: Expr) -> Type:
    is_fixed = all(value.type.has_fixed_scale for value in values)
    is_rounded = any(value.type.is_rounded for value in values)
    return decimal(whole + scale, scale, "fixed" if is_fixed else "varying", is_rounded=is_rounded)


def _aligned(operator: str, function: Callable[..., Decimal], left: Expr, right: Expr) -> Expr:
    whole, scale = map(max, digits_of(left), digits_of(right), strict=True)
    if _needs_python(left, right) or scale > _LARGEST_PRODUCT_SCALE:
        return _in_python(function, left, right)
    kind = _result(whole + 1, scale, left, right)
    return filled(
        kind, f"CAST(CAST($0 AS {kind.held_as}) {operator} CAST($1 AS {kind.held_as}) AS {kind.held_as})", left, right
    )


add = partial(_aligned, "+", numerics.add)
subtract = partial(_aligned, "-", numerics.subtract)
remainder = partial(_aligned, "%", numerics.remainder)


def _in_64_bits(build: Callable[..., Expr], scale: int, *values: Expr) -> Expr:
    """Gives `build` two numbers as short DECIMALs, which are far quicker, and the condition under which they are unchanged.

    In the condition, $0 and $1 are the numbers, and $2 and $3 the short ones.
    """
    short, tests = [], ["true"]
    for index, value in enumerate(values):
        kind = decimal(_INT64_DIGITS, min(digits_of(value)[1], scale))
        is_short = sum(digits_of(value)) <= _INT64_DIGITS and digits_of(value)[1] <= scale
        short.append(value if is_short else filled(kind, f"TRY_CAST($0 AS {kind.held_as})", value))
        tests += [] if is_short else [f"${index} = ${index + 2}"]
    chosen = {index for index, value in enumerate(values) if short[index] is not value and not value.is_constant}
    finish = partial(build, are_unchanged=" AND ".join(tests))
    return naming(short, chosen, finish) if chosen else finish(*short)


def _product(left: Expr, right: Expr) -> Expr:
    (left_whole, left_scale), (right_whole, right_scale) = digits_of(left), digits_of(right)
    kind = _result(left_whole + right_whole, left_scale + right_scale, left, right)
    # DuckDB would multiply two 64-bit DECIMALs in 64 bits, and fail on a product that its type has room for.
    is_wide = left_whole + right_whole + left_scale + right_scale > _INT64_DIGITS
    first = f"CAST($0 AS DECIMAL(38,{left_scale}))" if is_wide else "$0"
    return filled(kind, f"CAST({first} * $1 AS {kind.held_as})", left, right)


def multiply(left: Expr, right: Expr) -> Expr:
    if _needs_python(left, right):
        return _in_python(numerics.multiply, left, right)
    if digits_of(left)[1] + digits_of(right)[1] <= _LARGEST_PRODUCT_SCALE:
        return _product(left, right)
    if any(value.type.is_rounded or value.type.has_fixed_scale for value in (left, right)):
        return _in_python(numerics.multiply, left, right)
    return outside_lambdas([left, right], _roomy_product)


def _roomy_product(left: Expr, right: Expr) -> Expr:
    """Of two bare numerics, whose values seldom use all of their scale."""
    kind = decimal(MAX_DIGITS, ROOMY_SCALE, "varying")

    def build(first: Expr, second: Expr, are_unchanged: str) -> Expr:
        quick, slow = held_as(kind, _product(first, second)), fitted(_in_python(numerics.multiply, left, right), kind)
        return filled(kind, f"CASE WHEN {are_unchanged} THEN $4 ELSE $5 END", left, right, first, second, quick, slow)

    return _in_64_bits(build, _SHORT_SCALE, left, right)


def divide(dividend: Expr, divisor: Expr) -> Expr:
    if _needs_python(dividend, divisor):
        return _in_python(numerics.divide, dividend, divisor, rounds=True)
    if divisor.is_constant and divisor.value and not numerics.remainder(Decimal(10**8), divisor.value):
        # Dividing by 100 or by 8 is multiplying by a short number.
        product = multiply(dividend, constant(NUMERIC, numerics.trimmed(numerics.divide(numerics.ONE, divisor.value))))
        return replace(product, type=replace(product.type, scale="varying", is_rounded=True))
    return outside_lambdas([dividend, divisor], _quotient)


def _long_division(top: Expr, bottom: Expr) -> Expr:
    """In 128-bit integers, and rounded at the digit where `numerics.divide` rounds."""
    top_scale, bottom_scale = digits_of(top)[1], digits_of(bottom)[1]
    # Doubles only choose how many digits there are: the place of each number's first digit in base 10,000, and that digit.
    # The nudge keeps 0.0003 from being taken for 0.000299...
    sizes = [f"(abs(CAST(${index} AS DOUBLE)) * 1.000000000000001)" for index in (0, 1)]
    weights = [f"floor(log10({size}) / 4)" for size in sizes]
    firsts = [f"floor({size} / pow(10000, {weight}))" for size, weight in zip(sizes, weights, strict=True)]
    wanted = f"16 - 4 * ({weights[0]} - {weights[1]} - CAST({firsts[0]} <= {firsts[1]} AS INTEGER))"
    clamped = f"CAST(least(greatest({wanted}, {max(top_scale, bottom_scale)}), {QUOTIENT_SCALE}) AS INTEGER)"

    def unscaled(index: int, value: Expr) -> str:
        whole, scale = digits_of(value)
        number = f"${index}" if whole + 2 * scale < _INT64_DIGITS else f"CAST(${index} AS DECIMAL(38,{scale}))"
        return f"CAST(abs({number}) * {10**scale} AS BIGINT)"

    divisor = unscaled(1, bottom)
    whole = f"({unscaled(0, top)} * {_POWERS}[$2 + {bottom_scale - top_scale + 1}] + ({divisor} >> 1)) // {divisor}"
    signed = f"({whole}) * {_POWERS}[{QUOTIENT_SCALE + 1} - $2] * (sign($0) * sign($1))"
    unit = numerics.text_of(Decimal(1).scaleb(-QUOTIENT_SCALE))
    template = f"CAST(CAST({signed} AS DECIMAL(38,0)) * {unit} AS {QUOTIENT.held_as})"
    return filled(QUOTIENT, template, top, bottom, filled(INT4, clamped, top, bottom))


def _quotient(dividend: Expr, divisor: Expr) -> Expr:
    def build(top: Expr, bottom: Expr, are_unchanged: str) -> Expr:
        is_in_range = "abs(CAST($2 AS DOUBLE) / CAST($3 AS DOUBLE)) BETWEEN 1e-8 AND 1e13"
        template = f"""CASE WHEN $0 IS NULL OR $1 IS NULL THEN NULL WHEN $1 = 0 THEN {fail("division by zero")}
            WHEN $0 = 0 THEN 0 WHEN {are_unchanged} AND {is_in_range} THEN $4 ELSE $5 END"""
        slow = fitted(_in_python(numerics.divide, dividend, divisor, rounds=True), QUOTIENT)
        return filled(QUOTIENT, template, dividend, divisor, top, bottom, _long_division(top, bottom), slow)

    return _in_64_bits(build, _SHORT_SCALE, dividend, divisor)


def _to_digits(name: str, function: Callable[..., Decimal], value: Expr, digits: Expr | None = None) -> Expr:
    """round, trunc, ceil and floor."""
    places = 0 if digits is None else digits.value
    whole, scale = digits_of(value)
    if _needs_python(value) or not isinstance(places, int) or not -MAX_DIGITS < places <= _LARGEST_PRODUCT_SCALE:
        return in_python(function, NUMERIC, value, *([digits] if digits else []))
    kind = decimal(whole + 1 + max(places, 0), max(places, 0))
    if places >= scale:
        return held_as(kind, value)
    roomy = held_as(decimal(whole + 1 + scale, scale), value)
    return filled(kind, f"CAST({name}($0{f', {places}' if places else ''}) AS {kind.held_as})", roomy)


rounded = partial(_to_digits, "round", numerics.rounded)
truncated = partial(_to_digits, "trunc", numerics.truncated)
ceiling = partial(_to_digits, "ceil", numerics.ceiling)
floor = partial(_to_digits, "floor", numerics.floor)


def rounded_to_decimal(made: Expr, value: Expr, digits: Expr | None = None) -> Expr:
    """round(x::numeric, 2) of a float or of text is common, and what is then done with it is quicker in a DECIMAL."""
    places = digits.value if digits else 0
    if not made.type.is_long_numeric or value.type.has_fixed_scale or places not in range(ROOMY_SCALE):
        return made
    kind = decimal(MAX_DIGITS, places)
    template = f"coalesce(TRY_CAST($0 AS {kind.held_as}), CASE WHEN $0 IS NOT NULL THEN {fail(TOO_LARGE)} END)"
    return filled(kind, template, value)


def unary(template: str, function: Callable[[Decimal], Decimal], value: Expr) -> Expr:
    """For a function whose result has its argument's digits."""
    if _needs_python(value):
        return _in_python(function, value)
    return filled(replace(value.type, scale="fixed") if value.type.has_fixed_scale else value.type, template, value)


def declared(value: Expr, precision: int, scale: int) -> Expr:
    """The cast to numeric(precision, scale)."""
    whole, held_scale = max(precision - scale, 0), max(scale, 0)
    if whole + held_scale > MAX_DIGITS:
        kind = replace(NUMERIC, scale="declared")
        return typed(
            kind, printed(in_python(partial(numerics.as_declared, precision=precision, digits=scale), kind, value))
        )
    kind = decimal(whole + held_scale, held_scale, "declared")

    def checked(number: Decimal) -> Decimal:
        return numerics.fitted(numerics.as_declared(number, precision, scale), MAX_DIGITS, held_scale, False)

    if value.is_constant or not 0 <= scale <= precision:
        return in_python(checked, kind, value)
    quick = f"TRY_CAST($0 AS {kind.held_as})"
    return reusing(
        [value], lambda number: filled(kind, f"coalesce({quick}, $1)", number, in_python(checked, kind, number))
    )


def checked_total(total: Expr) -> Expr:
    """DuckDB lets a sum grow a little past 38 digits."""
    return filled(
        total.type,
        f"CASE WHEN abs(CAST($0 AS DOUBLE)) >= 9.9e{digits_of(total)[0] - 1} THEN {fail(TOO_LARGE)} ELSE $0 END",
        total,
    )
