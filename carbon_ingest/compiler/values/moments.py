"""Reads dates, times and timestamps in the spellings that PostgreSQL takes by default, where a month comes before its day."""

import math
import re
import time
from dataclasses import dataclass

from carbon_ingest.compiler.refusals import failed, invalid
from carbon_ingest.compiler.values import calendar, zones
from carbon_ingest.compiler.values.calendar import DAY, HOUR, MINUTE, MONTHS, SECOND, WEEKDAYS
from carbon_ingest.compiler.values.numerics import SPACES
from carbon_ingest.errors import RefusedError

_MONTH_NUMBERS = {"sept": 9} | {
    name.lower()[:length]: number for number, name in enumerate(MONTHS, 1) for length in (3, None)
}
_MONTH = f"(?P<month>{'|'.join(sorted(_MONTH_NUMBERS, key=len, reverse=True))})"
_WEEKDAY = re.compile(rf"\b({'|'.join(f'{name[:3]}({name[3:]})?' for name in WEEKDAYS).lower()})\b")
_YEAR, _DAY = r"(?P<year>\d{3,7}|\d\d?)", r"(?P<day>\d\d?)"
_DATES = (
    rf"(?P<year>\d{{3,7}})(?P<mark>[-/. ])(?P<month>\d\d?)(?P=mark){_DAY}",
    rf"(?P<month>\d\d?)(?P<mark>[-/. ])(?P<day>\d\d?)(?P=mark){_YEAR}",
    r"(?P<year>\d{4}|\d\d)(?P<month>\d\d)(?P<day>\d\d)",
    rf"(?P<year>\d{{3,7}})(?P<mark>[-/ ]){_MONTH}(?P=mark){_DAY}",
    rf"{_MONTH}(?P<mark>[-/ ]){_DAY}(?P=mark){_YEAR}",
    rf"{_DAY}(?P<mark>[-/ ]?){_MONTH}(?P=mark){_YEAR}",
    r"(?P<relative>today|tomorrow|yesterday)",
)
_TIME = (
    r"(?:(?P<hour>\d\d?):(?P<minute>\d\d?)(?::(?P<second>\d\d?(?:\.\d+)?))?"
    r"|(?P<packed>\d{6}(?:\.\d+)?|\d{4}))(?: ?(?P<half>am|pm)(?![a-z]))?"
)
_ZONE = r"(?: ?(?P<sign>[+-]) ?(?P<offset>\d\d?(?::\d\d?){0,2}|\d{3,4})| ?(?P<zone>[a-z][a-z0-9_/+:-]*))?"
_HINT = "Write it as '2030-01-31 12:00:00+00', or use to_date or to_timestamp."
_RELATIVE_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_INFINITE = {"infinity": math.inf, "+infinity": math.inf, "-infinity": -math.inf}


@dataclass(frozen=True)
class _Parsed:
    days: int
    micros: int
    offset: int = 0


def now() -> int:
    return time.time_ns() // 1_000


def _cleaned(text: str) -> str:
    return re.sub(f"[{SPACES},]+", " ", _WEEKDAY.sub("", text.lower())).strip(" ") if len(text) < 128 else "?"


def _time(found: dict[str, str | None]) -> int:
    packed = found.get("packed") or ""
    parts = (packed[:2], packed[2:4], packed[4:]) if packed else (found["hour"], found["minute"], found["second"])
    hour, minute, seconds = (float(part or 0) for part in parts)
    if found["half"]:
        if hour > 12:
            raise failed("an hour past 12 takes no AM or PM")
        hour = hour % 12 + 12 * (found["half"] == "pm")
    return calendar.make_time(int(hour), int(minute), seconds)


def _offset(found: dict[str, str | None], local: int) -> int:
    if found["zone"]:
        return local - zones.to_utc(found["zone"], local)
    digits = found["offset"] or "0"
    parts = [digits[:-2], digits[-2:]] if digits.isdigit() and len(digits) > 2 else digits.split(":")
    hours, minutes, seconds = map(int, [*parts, "0", "0"][:3])
    if hours > 15 or minutes > 59 or seconds > 59:
        raise failed("a time zone's offset is out of range")
    return (hours * HOUR + minutes * MINUTE + seconds * SECOND) * (-1 if found["sign"] == "-" else 1)


def _days(found: dict[str, str | None], is_bc: bool) -> int:
    if relative := found.get("relative"):
        return now() // DAY + _RELATIVE_DAYS[relative]
    digits, month = found["year"] or "", found["month"] or ""
    year = int(digits)
    if len(digits) <= 2 and not is_bc:
        year += 2000 if year < 70 else 1900
    return calendar.make_date(-year if is_bc else year, _MONTH_NUMBERS.get(month) or int(month), int(found["day"] or 0))


def _parse(text: str, kind: str) -> _Parsed:
    cleaned = _cleaned(text)
    if cleaned in ("epoch", "now"):
        return _Parsed(*divmod(now() if cleaned == "now" else 0, DAY))
    is_bc, cleaned = " bc " in f"{cleaned} ", re.sub(r" (bc|ad)\b", "", cleaned, count=1)
    # As the `date` command prints it, the year comes after the time.
    cleaned = re.sub(r"^([a-z]+ \d\d?) (\d\d?:[\d:.]+(?: [a-z]+)?) (\d{4})\b", r"\1 \3 \2", cleaned)
    for date in _DATES:
        if match := re.fullmatch(rf"{date}(?:(?: ?t| ){_TIME}|(?![-a-y])){_ZONE}", cleaned, re.ASCII):
            found = match.groupdict()
            days, micros = _days(found, is_bc), _time(found)
            try:
                return _Parsed(days, micros, _offset(found, days * DAY + micros))
            except RefusedError:
                break
    raise invalid(kind, text, _HINT)


def parse_date(text: str) -> float:
    return _INFINITE.get(_cleaned(text)) or _parse(text, "date").days


def parse_timestamp(text: str, has_zone: bool) -> float:
    if infinite := _INFINITE.get(_cleaned(text)):
        return infinite
    parsed = _parse(text, "timestamp")
    return calendar.checked_timestamp(parsed.days * DAY + parsed.micros - (parsed.offset if has_zone else 0))


def parse_time(text: str) -> int:
    cleaned = _cleaned(text)
    if cleaned in ("allballs", "now"):
        return now() % DAY if cleaned == "now" else 0
    if (match := re.fullmatch(f"t?{_TIME}{_ZONE}", cleaned, re.ASCII)) and "/" not in (match["zone"] or ""):
        _offset(match.groupdict(), 0)
        return _time(match.groupdict())
    if not re.match(r"\d+-\d+-\d+ \d+:", cleaned):
        raise invalid("time", text, "Write it as '12:00:00'.")
    return _parse(text, "time").micros
