"""`interval`: months, days and microseconds, each with its own sign."""

import math
import re
from fractions import Fraction
from typing import NamedTuple

from carbon_ingest.compiler.refusals import failed, invalid, unsupported
from carbon_ingest.compiler.values import calendar
from carbon_ingest.compiler.values.calendar import DAY, HOUR, MINUTE, SECOND

_SPELLINGS = {
    "microsecond": "us usec usecs usecond useconds microseconds microsecon",
    "millisecond": "ms msec msecs msecond mseconds milliseconds millisecon",
    "second": "s sec secs seconds",
    "minute": "m min mins minutes",
    "hour": "h hr hrs hours",
    "day": "d days",
    "week": "w weeks",
    "month": "mon mons months",
    "quarter": "qtr",
    "year": "y yr yrs years",
    "decade": "dec decs decades",
    "century": "c cent centuries",
    "millennium": "mil mils millennia millenniums",
}
UNITS = {spelling: unit for unit, others in _SPELLINGS.items() for spelling in (unit, *others.split())}
MICROS_IN = {"microsecond": 1, "millisecond": 1_000, "second": SECOND, "minute": MINUTE, "hour": HOUR}
MONTHS_IN = {"month": 1, "quarter": 3, "year": 12, "decade": 120, "century": 1_200, "millennium": 12_000}

_NUMBER = r"(?:\d+\.?\d*|\.\d+)"
_ISO_UNITS = ("year", "month", "week", "day", "hour", "minute", "second")
_ISO = re.compile(
    "P(?=.)(?:{0}Y)?(?:{0}M)?(?:{0}W)?(?:{0}D)?(?:T(?:{0}H)?(?:{0}M)?(?:{0}S)?)?".format(f"(-?{_NUMBER})")
)
_FIELD = re.compile(
    rf" ?(?P<sign>[+-])? ?(?:(?P<clock>\d+:\d+(?::\d+)?(?:\.\d+)?)|(?P<years>\d+)-(?P<months>\d+)(?![^ ])"
    rf"|(?P<number>{_NUMBER})(?: ?(?P<unit>[a-z]+)|(?![^ ])))",
    re.ASCII,
)
_HINT = "Write it as '1 year 2 months 3 days 04:05:06' or 'P1Y2M3DT4H5M6S'."


class Interval(NamedTuple):
    months: int = 0
    days: int = 0
    micros: int = 0

    @property
    def length(self) -> int:
        """What intervals are compared by: a month counts as 30 days."""
        return (self.months * 30 + self.days) * DAY + self.micros


def checked(months: int, days: int, micros: int) -> Interval:
    if not (-(2**31) <= months < 2**31 and -(2**31) <= days < 2**31 and -(2**63) <= micros < 2**63):
        raise failed("interval out of range")
    return Interval(months, days, micros)


def _split(value: int, size: int) -> tuple[int, int]:
    """divmod that rounds towards zero."""
    whole = abs(value) // size * (-1 if value < 0 else 1)
    return whole, value - whole * size


def _amount(number: Fraction, unit: str) -> Interval:
    """A fraction of a unit spills into the smaller ones, except that years spill no further than months."""
    if unit in MICROS_IN:
        micros = number * MICROS_IN[unit]
        return Interval(micros=math.ceil(abs(micros) - Fraction(1, 2)) * (-1 if micros < 0 else 1))
    if unit in MONTHS_IN and unit != "month":
        return Interval(round(number * MONTHS_IN[unit]))
    months = int(number) if unit == "month" else 0
    days = (number - months) * {"month": 30, "week": 7, "day": 1}[unit]
    return Interval(months, int(days), round((days - int(days)) * DAY))


def _clock(text: str, last_unit: str) -> dict[str, Fraction]:
    parts = [Fraction(part) for part in text.split(":")]
    is_minutes = len(parts) == 2 and ("." in text or last_unit == "minute to second")
    hours, minutes, seconds = [Fraction(0), *parts] if is_minutes else [*parts, Fraction(0)][:3]
    if minutes > 59 or seconds >= 61:
        raise failed("an interval's minutes or seconds are out of range")
    return {"hour": hours, "minute": minutes, "second": seconds}


def _fields(text: str, last_unit: str) -> list[tuple[str, Fraction]]:
    rest = re.sub(r"[\s,]+", " ", text.lower()).strip().removeprefix("@")
    direction, rest = -1 if rest.endswith(" ago") else 1, rest.removesuffix(" ago")
    matches, at = list[re.Match[str]](), 0
    while at < len(rest) or not matches:
        if not (found := _FIELD.match(rest, at)) or UNITS.get(found["unit"] or "s", "quarter") == "quarter":
            raise invalid("interval", text, _HINT)
        matches.append(found)
        at = found.end()
    # Read from the right: a bare number is of the type's last unit at the end, and is days before a time.
    fields, bare_unit = list[tuple[str, Fraction]](), last_unit.rpartition(" ")[2]
    for found in reversed(matches):
        if found["clock"]:
            amounts = _clock(found["clock"], last_unit)
        elif found["years"] and int(found["months"]) < 12:
            amounts = {"month": Fraction(int(found["years"]) * 12 + int(found["months"]))}
        elif found["number"] and (found["unit"] or bare_unit):
            amounts = {UNITS[found["unit"] or bare_unit]: Fraction(found["number"])}
        else:
            raise invalid("interval", text, _HINT)
        bare_unit = "day" if "hour" in amounts else ""
        fields += [(unit, amount * direction * (-1 if found["sign"] == "-" else 1)) for unit, amount in amounts.items()]
    if len(dict(fields)) < len(fields):
        raise invalid("interval", text, _HINT)
    return fields


def parse(text: str, last_unit: str = "second") -> Interval:
    """`last_unit` is the one that the type names, as in `interval '3' day`."""
    if "infinity" in text.lower():
        raise unsupported("An infinite interval")
    if len(text) > 256:
        raise invalid("interval", text, _HINT)
    if iso := _ISO.fullmatch(text):
        fields = [(unit, Fraction(number)) for unit, number in zip(_ISO_UNITS, iso.groups(), strict=True) if number]
    else:
        fields = _fields(text, last_unit)
    return total([_amount(number, unit) for unit, number in fields])


def total(parts: list[Interval]) -> Interval:
    return checked(*(sum(part[index] for part in parts) for index in range(3)))


def text_of(value: Interval) -> str:
    """In PostgreSQL's default style, such as `1 year 2 mons -3 days +04:05:06`."""
    parts, follows_negative = [], False
    for amount, unit in zip((*_split(value.months, 12), value.days), ("year", "mon", "day"), strict=True):
        if amount:
            parts.append(f"{amount:{'+' if follows_negative else '-'}} {unit}{'' if amount == 1 else 's'}")
            follows_negative = amount < 0
    if value.micros or not parts:
        sign = "-" if value.micros < 0 else "+" if follows_negative else ""
        parts.append(sign + calendar.time_text(abs(value.micros)))
    return " ".join(parts)


def iso_text(value: Interval) -> str:
    """As a copy stores it."""
    hours, rest = _split(value.micros, HOUR)
    minutes, micros = _split(rest, MINUTE)
    seconds = f"{'-' if micros < 0 else ''}{abs(micros) // SECOND}.{abs(micros) % SECOND:06}".rstrip("0").rstrip(".")
    date = zip((*_split(value.months, 12), value.days), "YMD", strict=True)
    clock = zip((hours, minutes, seconds if micros else 0), "HMS", strict=True)
    day_part, time_part = ("".join(f"{amount}{unit}" for amount, unit in part if amount) for part in (date, clock))
    return f"P{day_part}{'T' if time_part else ''}{time_part}" if any(value) else "PT0S"


def _scaled(months: float, days: float, micros: float) -> Interval:
    """What is left of a month becomes days, and of a day, time. PostgreSQL does this in doubles, so we must too."""
    if not all(math.isfinite(part) and abs(part) < 2**63 for part in (months, days, micros)):
        raise failed("interval out of range")
    spare_days = round((months - int(months)) * 30 * SECOND) / SECOND
    spare_seconds = round((days - int(days) + spare_days - int(spare_days)) * 86_400 * SECOND) / SECOND
    carried = int(spare_seconds / 86_400)
    time = round(micros + (spare_seconds - carried * 86_400) * SECOND)
    return checked(int(months), int(days) + carried + int(spare_days), time)


def multiply(value: Interval, factor: float) -> Interval:
    return _scaled(*(part * factor for part in value))


def divide(value: Interval, divisor: float) -> Interval:
    if not divisor:
        raise failed("division by zero")
    return _scaled(*(part / divisor for part in value))


def justify_hours(value: Interval) -> Interval:
    return checked(value.months, *_split(value.days * DAY + value.micros, DAY))


def justify_days(value: Interval) -> Interval:
    return checked(*_split(value.months * 30 + value.days, 30), value.micros)


def justify(value: Interval) -> Interval:
    months, rest = _split(value.length, 30 * DAY)
    return checked(months, *_split(rest, DAY))


def truncated(unit: str, value: Interval) -> Interval:
    unit = UNITS.get(unit.lower(), "")
    if unit in MONTHS_IN:
        return Interval(value.months - _split(value.months, MONTHS_IN[unit])[1])
    if unit != "day" and unit not in MICROS_IN:
        raise failed("date_trunc does not know that unit of an interval")
    return value._replace(micros=0 if unit == "day" else value.micros - _split(value.micros, MICROS_IN[unit])[1])


def make(years: int, months: int, weeks: int, days: int, hours: int, minutes: int, seconds: float) -> Interval:
    if not abs(seconds) < 2**63:
        raise failed("interval out of range")
    return checked(years * 12 + months, weeks * 7 + days, hours * HOUR + minutes * MINUTE + round(seconds * SECOND))


def added_to(micros: int, value: Interval) -> int:
    """Months first, keeping the day within the month, then days, then time."""
    days, time = divmod(micros, DAY)
    year, month, day = calendar.date_of(days)
    year, month = divmod(year * 12 + month - 1 + value.months, 12)
    days = calendar.days_of(year, month + 1, min(day, calendar.days_in(year, month + 1)))
    return calendar.checked_timestamp((days + value.days) * DAY + time + value.micros)


def negated(value: Interval) -> Interval:
    return checked(*(-part for part in value))


def age(later: int, earlier: int) -> Interval:
    """Field by field. A month that is borrowed has the days of the earlier date's month."""
    if later < earlier:
        return negated(age(earlier, later))
    (year, month, day), (old_year, old_month, old_day) = (calendar.date_of(end // DAY) for end in (later, earlier))
    borrowed, micros = divmod(later % DAY - earlier % DAY, DAY)
    months, days = (year - old_year) * 12 + month - old_month, day - old_day + borrowed
    while days < 0:
        months, days = months - 1, days + calendar.days_in(old_year, old_month)
    return Interval(months, days, micros)
