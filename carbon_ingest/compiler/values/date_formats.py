"""Splits the format of a date into its fields, and reads text by one, for `to_date` and `to_timestamp`."""

import re
from dataclasses import dataclass
from functools import lru_cache

from carbon_ingest.compiler.refusals import failed, invalid, unsupported
from carbon_ingest.compiler.values import calendar
from carbon_ingest.compiler.values.calendar import DAY, HOUR, MINUTE, MONTHS, SECOND, WEEKDAYS

_ANY_CASE = """A.D. A.M. AD AM B.C. BC CC DAY DDD DD DY D FF1 FF2 FF3 FF4 FF5 FF6 FX HH24 HH12 HH IDDD ID IW IYYY IYY IY I J MI
    MM MONTH MON MS OF P.M. PM Q RM SSSSS SSSS SS TZH TZM TZ US WW W Y,YYY YYYY YYY YY Y"""
_NAMES = "|".join(map(re.escape, ("Day", "Dy", "Month", "Mon", *_ANY_CASE.split(), *_ANY_CASE.lower().split())))
_PART = re.compile(rf'(FM|fm|TM|tm)?({_NAMES})(TH|th)?|FM|fm|"((?:\\.|[^"])*)"?|\\(")|(.)', re.DOTALL)
# For each field that can be read: what it sets, and its most digits.
_NUMBERS = {
    "YYYY": ("year", 4),
    "YY": ("year", 2),
    "MM": ("month", 2),
    "DD": ("day", 2),
    "DDD": ("day of year", 3),
    "HH24": ("hour", 2),
    "HH12": ("hour", 2),
    "HH": ("hour", 2),
    "MI": ("minute", 2),
    "SS": ("second", 2),
    "MS": ("fraction", 3),
    "US": ("fraction", 6),
    "FF3": ("fraction", 3),
    "FF6": ("fraction", 6),
    "TZH": ("zone hour", 2),
    "TZM": ("zone minute", 2),
    "IYYY": ("ISO year", 4),
    "IW": ("week", 2),
    "ID": ("day of week", 1),
}
_WORDS = {
    "MONTH": ("month", MONTHS),
    "MON": ("month", [name[:3] for name in MONTHS]),
    "DAY": ("weekday", WEEKDAYS),
    "DY": ("weekday", [name[:3] for name in WEEKDAYS]),
    **dict.fromkeys(("AM", "PM"), ("half", ["AM", "PM"])),
    **dict.fromkeys(("A.M.", "P.M."), ("half", ["A.M.", "P.M."])),
}


@dataclass(frozen=True)
class Field:
    name: str
    """As it was written: its letter case is that of the result."""
    is_padded: bool
    ordinal: str


@lru_cache(maxsize=64)
def parts(template: str) -> list[Field | str]:
    found = list[Field | str]()
    for prefix, name, suffix, quoted, quote, other in _PART.findall(template):
        if prefix.upper() == "TM":
            raise unsupported("TM in a date's format", "Use FM: names are English.")
        if name.upper() != "FX":
            found.append(Field(name, not prefix, suffix) if name else re.sub(r"\\(.)", r"\1", quoted) + quote + other)
    return [part for part in found if part]


def _fields(text: str, template: str) -> dict[str, int]:
    """PostgreSQL also takes some text that does not fit the format, by skipping characters. That is refused here."""
    misfit = invalid("timestamp", text, "The text does not fit the format.")
    found, rest, listed = dict[str, int](), text, parts(template)
    for part, following in zip(listed, [*listed[1:], ""], strict=False):
        if not (rest := rest.lstrip(" ") if part != " " else rest):
            break
        if isinstance(part, str):
            if part.isalnum() and len(rest) < len(part):
                raise misfit
            is_zone_next = isinstance(following, Field) and following.name.upper() == "TZH" and rest[0] in "+-"
            rest = rest[len(part) :] if (part.isalnum() or not rest[0].isalnum()) and not is_zone_next else rest
            continue
        name = part.name.upper()
        if name in _WORDS:
            field, words = _WORDS[name]
            value = next((number for number, word in enumerate(words, 1) if rest.lower().startswith(word.lower())), 0)
            if not value:
                raise misfit
            rest = rest[len(words[value - 1]) :]
        elif name in _NUMBERS:
            field, width = _NUMBERS[name]
            if name == "TZH":
                found["zone sign"], rest = -1 if rest[0] == "-" else 1, rest.lstrip("+-")
            is_packed = isinstance(following, Field) and following.name.upper() in _NUMBERS and part.is_padded
            digits = re.match(f"[0-9]{{{width}}}" if is_packed and not part.ordinal else "[0-9]{1,9}", rest)
            if not digits or (field == "fraction" and len(digits[0]) > width):
                raise misfit
            value = int(digits[0].ljust(6, "0") if field == "fraction" else digits[0])
            if name == "YY" and len(digits[0]) < 4:
                value += 2000 if value < 70 or 100 <= value < 520 else 1900 if value < 100 else 1000
            found |= {"has 12 hours": 1} if name in ("HH", "HH12") else {}
            rest = rest[digits.end() + len(part.ordinal) :]
        else:
            raise unsupported(f"{part.name} in the format of to_date or to_timestamp")
        if found.setdefault(field, value) != value or (field == "day of week" and value > 7):
            raise misfit
    return found


def _day(found: dict[str, int]) -> int:
    year = found.get("year", 0)
    if found.keys() & {"ISO year", "week", "day of week"}:
        if found.keys() & {"year", "month", "day", "day of year", "weekday"} or not found.get("week"):
            raise unsupported("A format with an ISO week and any other field of a date than IYYY, IW and ID")
        fourth = calendar.days_of(found.get("ISO year", 0), 1, 4)
        return fourth - (fourth + 3) % 7 + (found["week"] - 1) * 7 + (found.get("day of week") or 1) - 1
    if day_of_year := found.get("day of year"):
        days = calendar.days_of(year, 1, 1) + day_of_year - 1
        if not year or calendar.date_of(days)[0] != year or found.keys() & {"month", "day"}:
            raise failed("a day of the year needs its year, must lie in it, and takes no month")
        return days
    return calendar.days_of(year, found.get("month") or 1, found.get("day") or 1)


def _read(text: str, template: str) -> tuple[int, int]:
    """The day, and the microseconds from its start in UTC."""
    found = _fields(text, template)
    hour, minute, second = (found.get(field, 0) for field in ("hour", "minute", "second"))
    if found.keys() & {"half", "has 12 hours"}:
        if not 1 <= hour <= 12:
            raise failed("an hour is not on the 12-hour clock", "Use HH24.")
        hour = hour % 12 + 12 * (found.get("half") == 2)
    if hour > 23 or minute > 59 or second > 59 or found.get("zone hour", 0) > 15 or found.get("zone minute", 0) > 59:
        raise failed("a time's hour, minute or second is out of range")
    offset = (found.get("zone hour", 0) * HOUR + found.get("zone minute", 0) * MINUTE) * found.get("zone sign", 1)
    return _day(found), hour * HOUR + minute * MINUTE + second * SECOND + found.get("fraction", 0) - offset


def to_date(text: str, template: str) -> int:
    return calendar.checked_date(_read(text, template)[0])


def to_timestamp(text: str, template: str) -> int:
    days, micros = _read(text, template)
    return calendar.checked_timestamp(days * DAY + micros)
