"""Dates, times, intervals and time zones."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from carbon_ingest.compiler.allow_list import date_fields
from carbon_ingest.compiler.allow_list.entry import Entry, Python, entries
from carbon_ingest.compiler.allow_list.mathematics import check_series
from carbon_ingest.compiler.callbacks import MICROS_OF, MONTHS_OF, in_python
from carbon_ingest.compiler.constants import constant
from carbon_ingest.compiler.fragments import Expr, fail, filled, reusing
from carbon_ingest.compiler.refusals import failed, unsupported
from carbon_ingest.compiler.types import INTERVAL, MOMENTS, TEXT, TIMESTAMP, TIMESTAMPS, TIMESTAMPTZ
from carbon_ingest.compiler.values import calendar, date_formats, intervals, zones
from carbon_ingest.compiler.values.calendar import DAY, FIRST_DAY, LAST_DAY, SECOND
from carbon_ingest.compiler.values.intervals import Interval
from carbon_ingest.errors import CarbonError

_APART = "(epoch_us($0) - epoch_us($1))"
_DIFFERENCE = f"to_days(CAST({_APART} // {DAY} AS INTEGER)) + to_microseconds({_APART} % {DAY})"
_FROM_2000 = 946_684_800
_FROM_EPOCH = f"""CASE WHEN isinf($0) THEN {fail("an infinite timestamp is not supported here")}
    WHEN $0 NOT BETWEEN {FIRST_DAY * 86_400} AND 9.2e12 THEN {fail("timestamp out of range")}
    ELSE make_timestamp(CAST(($0 - {_FROM_2000}) * {SECOND} AS BIGINT) + {_FROM_2000 * SECOND}) END"""


def _date(value: str) -> str:
    is_valid = f"{value} BETWEEN make_date({FIRST_DAY}) AND make_date({LAST_DAY})"
    return f"CASE WHEN NOT {is_valid} THEN {fail('date out of range')} ELSE {value} END"


def _timestamp(value: str) -> str:
    return (
        f"CASE WHEN {value} < make_timestamp({FIRST_DAY * DAY}) THEN {fail('timestamp out of range')} ELSE {value} END"
    )


def _clock(sign: str, time: str, interval: str) -> str:
    micros = f"epoch_us({time}) {sign} {MICROS_OF.replace('$0', interval)} % {DAY}"
    return f"TIME '00:00' + to_microseconds(({micros} + {DAY}) % {DAY})"


def _shifts(kind: str, result: str) -> list[Entry]:
    """Adding an interval, and subtracting one."""
    start, scale = "CAST($0 AS TIMESTAMP)", DAY if kind == "date" else 1
    return [
        *entries(
            f"+({kind}, interval) -> {result}",
            _timestamp(f"({start} + $1)"),
            is_sent=True,
            folds=lambda at, by: intervals.added_to(at * scale, by),
        ),
        *entries(f"+(interval, {kind}) -> {result}", _timestamp("(CAST($1 AS TIMESTAMP) + $0)"), is_sent=True),
        *entries(
            f"-({kind}, interval) -> {result}",
            _timestamp(f"({start} - $1)"),
            is_sent=True,
            folds=lambda at, by: intervals.added_to(at * scale, intervals.negated(by)),
        ),
    ]


def _scaled(symbol: str, function: Callable[..., Interval], value: Expr, factor: Expr) -> Expr:
    """Python is needed only where a fraction of a month or of a day has to spill into smaller units."""
    if value.is_constant and factor.is_constant:
        return in_python(function, INTERVAL, value, factor)
    months, days, micros = (f"({part} {symbol} $1)" for part in (MONTHS_OF, "day($0)", MICROS_OF))
    are_whole = " AND ".join(f"{part} = trunc({part}) AND abs({part}) < 2e9" for part in (months, days))
    template = f"""CASE WHEN {are_whole} AND abs({micros}) < 9e18 THEN to_months(CAST({months} AS INTEGER))
        + to_days(CAST({days} AS INTEGER)) + to_microseconds(CAST({micros} AS BIGINT)) ELSE $2 END"""
    return reusing(
        [value, factor], lambda *named: filled(INTERVAL, template, *named, in_python(function, INTERVAL, *named))
    )


def _in_zone(zone: Expr, moment: Expr) -> Expr:
    """AT TIME ZONE. DuckDB has the rules of named zones too, and applies them far sooner than Python."""
    is_instant = moment.type.name == "timestamptz"
    kind, function = (TIMESTAMP, zones.to_local) if is_instant else (TIMESTAMPTZ, zones.to_utc)
    found = None
    with suppress(CarbonError):
        found = zones.find(zone.value) if zone.is_constant and zone.value is not None else None
    if found is None or moment.is_constant:
        return in_python(function, kind, zone, moment)
    if isinstance(found, int):
        return filled(kind, f"$0 + to_microseconds({found if is_instant else -found})", moment)
    quick = "timezone($1, timezone('UTC', $0))" if is_instant else "timezone('UTC', timezone($1, $0))"
    # Before 1970, the sources of the rules disagree.
    template = f"CASE WHEN $0 BETWEEN DATE '1971-01-01' AND DATE '2100-01-01' THEN {quick} ELSE $2 END"
    name = constant(TEXT, found.key)
    return reusing([moment], lambda at: filled(kind, template, at, name, in_python(function, kind, zone, at)))


def _at_offset(offset: Interval, micros: int, sign: int) -> int:
    if offset.months or offset.days:
        raise failed("an interval that is a time zone has no months or days")
    return calendar.checked_timestamp(micros + sign * int(offset.micros / SECOND) * SECOND)


def _truncated_in_zone(unit: Expr, moment: Expr, zone: Expr) -> Expr:
    def build(at: Expr) -> Expr:
        local = _in_zone(zone, at)
        start = date_fields.truncated(unit, local)
        # Below a day, the instant keeps its offset even where the clocks have just changed.
        if intervals.UNITS.get((unit.value or "").lower()) in intervals.MICROS_IN:
            return filled(TIMESTAMPTZ, "make_timestamp(epoch_us($0) - epoch_us($1) + epoch_us($2))", at, local, start)
        return _in_zone(zone, start)

    return reusing([moment], build)


def _binned(stride: Interval, micros: int, origin: int) -> int:
    if stride.months or stride.length <= 0:
        raise failed("date_bin takes a stride above zero, with no months or years")
    return calendar.checked_timestamp(micros - (micros - origin) % stride.length)


def _bin(stride: Expr, moment: Expr, origin: Expr) -> Expr:
    if not stride.is_constant or stride.value is None or stride.value.months or not 0 < stride.value.length < 2**62:
        return in_python(_binned, moment.type, stride, moment, origin)
    past = f"((epoch_us($0) - epoch_us($1)) % {stride.value.length} + {stride.value.length}) % {stride.value.length}"
    return filled(moment.type, f"make_timestamp(epoch_us($0) - {past})", moment, origin)


def _series(start: int, stop: int, step: Interval) -> list[int]:
    if not step.length:
        raise failed("the step of a series cannot be zero")
    check_series((stop - start) // step.length)
    values = []
    while start <= stop if step.length > 0 else start >= stop:
        values.append(start)
        check_series(len(values))
        start = intervals.added_to(start, step)
    return values


def _overlaps(*ends: int | None) -> bool | None:
    """Each period includes its start and not its end, unless they are the same."""
    periods = [sorted(end for end in pair if end is not None) for pair in (ends[:2], ends[2:])]
    if not all(periods):
        return None
    first, second = sorted(periods, key=lambda period: period[0])
    if len(first) == 2 and first[0] < second[0] < first[1]:
        return True
    return first[0] == second[0] if len(first) == len(second) == 2 else None


def _overlaps_for(
    start: int | None, length: Interval | None, other: int | None, other_length: Interval | None
) -> bool | None:
    ends = [
        None if at is None or by is None else intervals.added_to(at, by)
        for at, by in ((start, length), (other, other_length))
    ]
    return _overlaps(start, ends[0], other, ends[1])


def _in_named_zone(*given: Any) -> int:
    *fields, zone = given
    if re.match("[-+0-9]", zone):
        raise unsupported("An offset as the zone of make_timestamptz", "Use a name, or AT TIME ZONE.")
    return zones.to_utc(zone, calendar.make_timestamp(*fields))


_NUMBERED = "year int4, month int4, mday int4, hour int4, min int4, sec float8"

ENTRIES: list[Entry] = [
    *entries(
        "+(date, days int4) -> date",
        _date("($0 + $1)"),
        is_sent=True,
        folds=lambda at, by: calendar.checked_date(at + by),
    ),
    *entries("+(days int4, date) -> date", _date("($0 + $1)"), is_sent=True),
    *entries(
        "-(date, days int4) -> date",
        _date("($0 - $1)"),
        is_sent=True,
        folds=lambda at, by: calendar.checked_date(at - by),
    ),
    *entries("-(date, date) -> int4", "CAST($0 - $1 AS INTEGER)", is_sent=True),
    *entries("+(date, time) -> timestamp", "$0 + $1", is_sent=True),
    *entries("+(time, date) -> timestamp", "$1 + $0", is_sent=True),
    *_shifts("date", "timestamp"),
    *_shifts("timestamp", "timestamp"),
    *_shifts("timestamptz", "timestamptz"),
    *entries("-(T, T) -> interval", _DIFFERENCE, over=TIMESTAMPS, is_sent=True),
    *entries("+(time, interval) -> time", _clock("+", "$0", "$1"), is_sent=True),
    *entries("+(interval, time) -> time", _clock("+", "$1", "$0"), is_sent=True),
    *entries("-(time, interval) -> time", _clock("-", "$0", "$1"), is_sent=True),
    *entries("-(time, time) -> interval", "to_microseconds(epoch_us($0) - epoch_us($1))", is_sent=True),
    *entries("+(interval, interval) -> interval", "$0 + $1", is_sent=True),
    *entries("-(interval, interval) -> interval", "$0 - $1", is_sent=True),
    *entries("-(interval) -> interval", "-$0", is_sent=True),
    *entries("*(interval, factor float8) -> interval", partial(_scaled, "*", intervals.multiply), is_sent=True),
    *entries(
        "*(factor float8, interval) -> interval",
        lambda factor, value: _scaled("*", intervals.multiply, value, factor),
        is_sent=True,
    ),
    *entries("/(interval, factor float8) -> interval", partial(_scaled, "/", intervals.divide), is_sent=True),
    *entries("age(T, T) -> interval", Python(intervals.age), over=TIMESTAMPS, is_sent=True),
    *entries("justify_days(interval) -> interval", Python(intervals.justify_days)),
    *entries("justify_hours(interval) -> interval", Python(intervals.justify_hours)),
    *entries("justify_interval(interval) -> interval", Python(intervals.justify)),
    *entries(
        "extract(field text!, T) -> numeric", date_fields.extract, over=(*MOMENTS, "time", "interval"), is_sent=True
    ),
    *entries("date_part(field text!, T) -> float8", date_fields.date_part, over=(*TIMESTAMPS, "time", "interval")),
    *entries("date_trunc(unit text!, T) -> T", date_fields.truncated, over=TIMESTAMPS, is_sent=True),
    *entries("date_trunc(unit text!, timestamptz, zone text) -> timestamptz", _truncated_in_zone),
    *entries("date_trunc(unit text, interval) -> interval", Python(intervals.truncated)),
    *entries("date_bin(stride interval, T, T) -> T", _bin, over=TIMESTAMPS),
    *entries("timezone(zone text, timestamptz) -> timestamp", _in_zone),
    *entries("timezone(zone text, timestamp) -> timestamptz", _in_zone),
    *entries("timezone(offset interval, timestamptz) -> timestamp", Python(partial(_at_offset, sign=1))),
    *entries("timezone(offset interval, timestamp) -> timestamptz", Python(partial(_at_offset, sign=-1))),
    *entries("isfinite(T) -> bool", "isfinite($0)", over=MOMENTS, is_sent=True, takes_infinity=True),
    *entries(
        "overlaps(T, T, T, T) -> bool",
        Python(_overlaps, takes_null=True),
        over=(*TIMESTAMPS, "time"),
        takes_infinity=True,
    ),
    *entries("overlaps(T, interval, T, interval) -> bool", Python(_overlaps_for, takes_null=True), over=TIMESTAMPS),
    *entries("make_date(year int4, month int4, day int4) -> date", Python(calendar.make_date)),
    *entries("make_time(hour int4, min int4, sec float8) -> time", Python(calendar.make_time)),
    *entries(f"make_timestamp({_NUMBERED}) -> timestamp", Python(calendar.make_timestamp)),
    *entries(f"make_timestamptz({_NUMBERED}) -> timestamptz", Python(calendar.make_timestamp)),
    *entries(f"make_timestamptz({_NUMBERED}, zone text) -> timestamptz", Python(_in_named_zone)),
    *entries(
        "make_interval(years int4 = '0', months int4 = '0', weeks int4 = '0', days int4 = '0', hours int4 = '0', "
        "mins int4 = '0', secs float8 = '0') -> interval",
        Python(intervals.make),
    ),
    *entries("to_timestamp(float8) -> timestamptz", _FROM_EPOCH),
    *entries("to_timestamp(formatted text, date_format text) -> timestamptz", Python(date_formats.to_timestamp)),
    *entries("to_date(formatted text, date_format text) -> date", Python(date_formats.to_date)),
    *entries("to_char(T, date_format text!) -> text", date_fields.to_char, over=(*TIMESTAMPS, "interval")),
    *entries("generate_series(start T, stop T, step interval) -> T", Python(_series), over=TIMESTAMPS, kind="set"),
]
