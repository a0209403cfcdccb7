"""`numeric`, as a Decimal whose exponent is its scale. Each result has the scale that PostgreSQL gives it."""

import math
import re
from collections.abc import Callable
from decimal import (
    MAX_EMAX,
    MAX_PREC,
    MIN_EMIN,
    ROUND_CEILING,
    ROUND_DOWN,
    ROUND_FLOOR,
    ROUND_HALF_UP,
    Context,
    Decimal,
)
from functools import partial

from carbon_ingest.compiler.refusals import does_not_fit, failed, invalid, unsupported

SIGNIFICANT_DIGITS = 16
SPACES = " \t\n\r\v\f"
NAN, ZERO, ONE = Decimal("NaN"), Decimal(0), Decimal(1)
EXACT = Context(prec=MAX_PREC, rounding=ROUND_HALF_UP, Emin=MIN_EMIN, Emax=MAX_EMAX, traps=[])

_MOST_WHOLE_DIGITS, _LARGEST_SCALE, _LARGEST_COMPUTED_SCALE = 131_072, 16_383, 1_000
_MOST_DIGITS_OF_A_POWER = 2_606
_DIGITS = r"[0-9]+(_[0-9]+)*"
_NUMBER = re.compile(rf"[+-]?(({_DIGITS}\.?({_DIGITS})?|\.{_DIGITS})(e[+-]?[0-9]{{1,9}})?|inf|infinity)|nan", re.I)
OTHER_BASE = re.compile(r"[+-]?0(x(_?[0-9a-f])+|o(_?[0-7])+|b(_?[01])+)", re.I)


def parse(text: str) -> Decimal:
    stripped = text.strip(SPACES)
    if OTHER_BASE.fullmatch(stripped):
        return Decimal(int(stripped, 0))
    if not _NUMBER.fullmatch(stripped):
        raise invalid("numeric", text)
    value = Decimal(stripped)
    if scale(value) > _LARGEST_SCALE:
        raise failed("the value overflows numeric")
    return _checked(value)


def _checked(value: Decimal) -> Decimal:
    if value and value.is_finite() and value.adjusted() >= _MOST_WHOLE_DIGITS:
        raise failed("the value overflows numeric")
    return rounded(value, min(scale(value), _LARGEST_SCALE))


def text_of(value: Decimal) -> str:
    return f"{value if value else value.copy_abs():f}"


def scale(value: Decimal) -> int:
    exponent = value.as_tuple().exponent
    return max(-exponent, 0) if isinstance(exponent, int) else 0


def whole_digits(value: Decimal) -> int:
    return max(value.adjusted() + 1, 0) if value else 0


def rounded(value: Decimal, digits: int = 0, rounding: str = ROUND_HALF_UP) -> Decimal:
    if not value.is_finite():
        return value
    digits = max(-_MOST_WHOLE_DIGITS - 1, min(digits, _LARGEST_SCALE))
    result = value.quantize(EXACT.scaleb(ONE, -digits), rounding, EXACT)
    return result if digits >= 0 else result.quantize(ONE, context=EXACT)


def truncated(value: Decimal, digits: int = 0) -> Decimal:
    return rounded(value, digits, ROUND_DOWN)


def ceiling(value: Decimal) -> Decimal:
    return rounded(value, 0, ROUND_CEILING)


def floor(value: Decimal) -> Decimal:
    return rounded(value, 0, ROUND_FLOOR)


def trimmed(value: Decimal) -> Decimal:
    return _checked(EXACT.normalize(value))


def sign(value: Decimal) -> Decimal:
    return value.compare(ZERO)


def as_declared(value: Decimal, precision: int, digits: int) -> Decimal:
    """The cast to numeric(precision, digits)."""
    result = rounded(value, digits)
    if result.is_infinite() or (result and result.is_finite() and result.adjusted() >= precision - digits):
        raise failed(f"numeric field overflow, in a cast to numeric({precision}, {digits})")
    return result


def fitted(value: Decimal, precision: int, digits: int, may_round: bool, room: str = "its 38 digits") -> Decimal:
    """The same value with this scale. A quotient may be rounded, for as long as it keeps sixteen digits."""
    result = rounded(value, digits)
    is_close = result == value or (may_round and value.adjusted() + 1 + digits >= SIGNIFICANT_DIGITS)
    if not value.is_finite() or not is_close or whole_digits(result) > precision - digits:
        raise does_not_fit(room)
    return result


def sort_key(value: Decimal) -> str:
    """Text that sorts as the numbers do, with NaN last. No key is the start of another."""
    if not value.is_finite():
        return "6" if value.is_nan() else "1" if value < 0 else "5"
    if not value:
        return "3"
    key = f"{value.adjusted() + 500_000:06}" + "".join(map(str, value.as_tuple().digits)).rstrip("0")
    return f"4{key}!" if value > 0 else f"2{key.translate(str.maketrans('0123456789', '9876543210'))}~"


def add(left: Decimal, right: Decimal) -> Decimal:
    return EXACT.add(left, right)


def subtract(left: Decimal, right: Decimal) -> Decimal:
    return EXACT.subtract(left, right)


def multiply(left: Decimal, right: Decimal) -> Decimal:
    return _checked(EXACT.multiply(left, right))


def _leading(value: Decimal) -> tuple[int, int]:
    """PostgreSQL counts in base 10,000. This is the place of the first such digit, and that digit."""
    weight = value.adjusted() // 4 if value else 0
    return weight, int(EXACT.scaleb(value.copy_abs(), -4 * weight))


def _result_scale(wanted: int, *operands: Decimal) -> int:
    return min(max(wanted, *map(scale, operands), 0), _LARGEST_COMPUTED_SCALE)


def _quotient_scale(dividend: Decimal, divisor: Decimal) -> int:
    (top_weight, top), (bottom_weight, bottom) = _leading(dividend), _leading(divisor)
    return _result_scale(SIGNIFICANT_DIGITS - 4 * (top_weight - bottom_weight - (top <= bottom)), dividend, divisor)


def _divided(dividend: Decimal, divisor: Decimal, digits: int) -> Decimal:
    one_more = EXACT.divide_int(EXACT.scaleb(dividend, digits + 1), divisor)
    return rounded(EXACT.scaleb(one_more, -digits - 1), digits)


def _check_divisor(dividend: Decimal, divisor: Decimal) -> None:
    if not divisor and not dividend.is_nan():
        raise failed("division by zero")


def divide(dividend: Decimal, divisor: Decimal) -> Decimal:
    _check_divisor(dividend, divisor)
    if not (dividend.is_finite() and divisor.is_finite()):
        return EXACT.divide_int(dividend, divisor)
    return _divided(dividend, divisor, _quotient_scale(dividend, divisor))


def whole_quotient(dividend: Decimal, divisor: Decimal) -> Decimal:
    _check_divisor(dividend, divisor)
    return EXACT.divide_int(dividend, divisor)


def remainder(dividend: Decimal, divisor: Decimal) -> Decimal:
    _check_divisor(dividend, divisor)
    return EXACT.remainder(dividend, divisor)


def _computed(compute: Callable[[Context], Decimal], digits: int, whole: int) -> Decimal:
    """`whole` is at least the number of the result's digits before the point."""
    return rounded(compute(Context(prec=max(whole, 0) + digits + 8, Emin=MIN_EMIN, traps=[])), digits)


def _size(value: Decimal) -> float:
    """The logarithm to base 10, roughly."""
    return value.adjusted() + math.log10(abs(EXACT.scaleb(value, -value.adjusted())))


def _power_of_size(compute: Callable[[Context], Decimal], size: float, *operands: Decimal) -> Decimal:
    if size > _MOST_DIGITS_OF_A_POWER:
        raise unsupported(f"A power of over {_MOST_DIGITS_OF_A_POWER:,} digits")
    whole = int(max(size, -2_000))
    return _computed(compute, _result_scale(SIGNIFICANT_DIGITS - whole, *operands), whole + 1)


def square_root(value: Decimal) -> Decimal:
    if not value.is_nan() and value < 0:
        raise failed("a negative number has no square root")
    if not value.is_finite():
        return value
    return _computed(
        value.sqrt, _result_scale(SIGNIFICANT_DIGITS - 2 * _leading(value)[0] - 1, value), whole_digits(value)
    )


def exponential(value: Decimal) -> Decimal:
    if not value.is_finite():
        return value.exp(EXACT)
    return _power_of_size(value.exp, float(value) / math.log(10), value)


def _logarithm_size(value: Decimal) -> int:
    if not value.is_nan() and value <= 0:
        raise failed("zero and negative numbers have no logarithm")
    if not value.is_finite() or value == 1:
        return 0
    if Decimal("0.9") <= value <= Decimal("1.1"):
        return subtract(value, ONE).adjusted()
    return int(math.log10(abs(_size(value) * math.log(10))))


def _ln(value: Decimal, context: Context) -> Decimal:
    """Decimal's own is slow. One step of Newton's method gives twice a float's digits, which is usually enough."""
    if context.prec > 32 or not 1e-9 < value < 1e18 or 0.5 < value < 2:
        return value.ln(context)
    guess = Decimal(math.log(value))
    return context.add(guess, context.fma(value, guess.copy_negate().exp(context), -1))


def natural_logarithm(value: Decimal) -> Decimal:
    digits = _result_scale(SIGNIFICANT_DIGITS - _logarithm_size(value), value)
    return _computed(partial(_ln, value), digits, 6) if value.is_finite() else value


def logarithm(base: Decimal, value: Decimal) -> Decimal:
    if base.is_nan() or value.is_nan():
        return NAN
    digits = _result_scale(SIGNIFICANT_DIGITS - _logarithm_size(value) + _logarithm_size(base), base, value)
    if base.is_infinite() or value.is_infinite():
        return value if base.is_finite() else ZERO if value.is_finite() else NAN
    _check_divisor(value, subtract(base, ONE))
    return _computed(
        lambda context: context.divide(_ln(value, context), _ln(base, context)), digits, 8 - _logarithm_size(base)
    )


def power(base: Decimal, exponent: Decimal) -> Decimal:
    if base.is_nan() or exponent.is_nan():
        return ONE if base == 1 or not exponent else NAN
    if not base and exponent < 0:
        raise failed("zero raised to a negative power is undefined")
    if base < 0 and exponent != floor(exponent):
        raise failed("a negative number raised to a fraction has no real result")
    if base.is_infinite() or exponent.is_infinite():
        return Decimal(math.pow(float(base), float(exponent)))
    if not base:
        return rounded(ZERO if exponent else ONE, _result_scale(SIGNIFICANT_DIGITS, base, exponent))
    size = math.log1p(abs(base) - 1) / math.log(10) if not base.adjusted() else _size(base)
    return _power_of_size(
        lambda context: context.power(base, exponent), size and size * float(exponent), base, exponent
    )


def spread(count: int, total: Decimal, squares: Decimal, is_sample: bool, is_root: bool) -> Decimal | None:
    """The variance or the standard deviation, from the sum of the values and the sum of their squares."""
    if count <= is_sample:
        return None
    excess = subtract(multiply(Decimal(count), squares), multiply(total, total))
    if not excess.is_finite():
        return NAN
    if excess <= 0:
        return ZERO
    variance = divide(excess, Decimal(count * (count - is_sample)))
    return _computed(variance.sqrt, scale(variance), whole_digits(variance)) if is_root else variance


def bucket(value: Decimal, low: Decimal, high: Decimal, count: int) -> int:
    if count <= 0 or value.is_nan() or not (low.is_finite() and high.is_finite()) or low == high:
        raise failed("width_bucket takes a positive count, two different finite bounds, and no NaN")
    if low > high:
        value, low, high = value.copy_negate(), low.copy_negate(), high.copy_negate()
    if not low <= value < high:
        return 0 if value < low else count + 1
    return int(EXACT.divide_int(multiply(subtract(value, low), Decimal(count)), subtract(high, low))) + 1


def factorial(number: int) -> Decimal:
    if not 0 <= number <= 32_177:
        raise failed("factorial takes a number from 0 to 32,177")
    return Decimal(math.factorial(number))
