"""Dates as days, and timestamps as microseconds, since 1970. Python's own types stop at the years 1 and 9999.

A year here is astronomical: 0 is 1 BC. An infinite date or timestamp is an infinite float.
"""

import math
from datetime import date

from carbon_ingest.compiler.refusals import failed, unsupported

SECOND = 1_000_000
MINUTE, HOUR, DAY = 60 * SECOND, 3_600 * SECOND, 86_400 * SECOND
FIRST_DAY, LAST_DAY = -2_440_588, 2_145_042_905
"""4714-11-24 BC and 5874897-12-31."""
MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")

_EPOCH = date(1970, 1, 1).toordinal()
# The calendar repeats every 400 years.
_CYCLE_DAYS = 146_097


def days_of(year: int, month: int, day: int) -> int:
    cycles, year = divmod(year - 1, 400)
    try:
        return date(year + 1, month, day).toordinal() - _EPOCH + cycles * _CYCLE_DAYS
    except ValueError, OverflowError:
        raise failed("a date's month or day is out of range", "Write dates as '2030-01-31'.") from None


def date_of(days: int) -> tuple[int, int, int]:
    cycles, rest = divmod(days + _EPOCH - 1, _CYCLE_DAYS)
    found = date.fromordinal(rest + 1)
    return found.year + 400 * cycles, found.month, found.day


def days_in(year: int, month: int) -> int:
    return days_of(year + month // 12, month % 12 + 1, 1) - days_of(year, month, 1)


def checked_date(days: int) -> int:
    if not FIRST_DAY <= days <= LAST_DAY:
        raise failed("date out of range")
    return days


def checked_timestamp(micros: int) -> int:
    if micros < FIRST_DAY * DAY or micros >= days_of(294_277, 1, 1) * DAY:
        raise failed("timestamp out of range")
    if micros >= 2**63 - 1:
        raise unsupported("A timestamp after the year 294246")
    return micros


def make_date(year: int, month: int, day: int) -> int:
    """A negative year is BC."""
    if not year:
        raise failed("there is no year 0")
    return checked_date(days_of(year + (year < 0), month, day))


def make_time(hour: int, minute: int, seconds: float) -> int:
    micros = round(seconds * SECOND) if math.isfinite(seconds) else -1
    total = hour * HOUR + minute * MINUTE + micros
    if not (hour >= 0 and 0 <= minute < 60 and 0 <= micros <= MINUTE and total <= DAY):
        raise failed("a time's hour, minute or second is out of range")
    return total


def make_timestamp(year: int, month: int, day: int, hour: int, minute: int, seconds: float) -> int:
    return checked_timestamp(make_date(year, month, day) * DAY + make_time(hour, minute, seconds))


def time_text(micros: int) -> str:
    text = f"{micros // HOUR:02}:{micros // MINUTE % 60:02}:{micros // SECOND % 60:02}"
    return f"{text}.{micros % SECOND:06}".rstrip("0") if micros % SECOND else text


def date_text(days: int, after: str = "") -> str:
    if math.isinf(days):
        return "infinity" if days > 0 else "-infinity"
    year, month, day = date_of(days)
    return f"{year if year > 0 else 1 - year:04}-{month:02}-{day:02}{after}{'' if year > 0 else ' BC'}"


def timestamp_text(micros: int, zone: str = "", between: str = " ") -> str:
    if math.isinf(micros):
        return date_text(micros)
    return date_text(micros // DAY, between + time_text(micros % DAY) + zone)
