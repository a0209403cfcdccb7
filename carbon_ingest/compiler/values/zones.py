"""Time zones, as PostgreSQL reads their names: an abbreviation first, then an IANA name, then a POSIX offset."""

import re
from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from carbon_ingest.compiler.values.calendar import DAY, HOUR, MINUTE, SECOND, days_of
from carbon_ingest.errors import RefusedError

# Hours east of Greenwich. PostgreSQL has more abbreviations. Those are refused, since their offsets have changed.
_OFFSETS = {
    -10: "HST",
    -9: "AKST",
    -8: "PST AKDT",
    -7: "MST PDT",
    -6: "CST MDT",
    -5: "EST CDT",
    -4: "AST EDT",
    -3: "ADT BRT",
    0: "UTC UT UCT GMT Z ZULU WET",
    1: "CET MET MEZ BST WAT",
    2: "CEST MEST MESZ EET IST SAST",
    3: "EEST EAT",
    5: "PKT",
    7: "ICT",
    8: "HKT AWST PHT MYT",
    9: "JST KST",
    10: "AEST",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
ABBREVIATIONS = {name.lower(): hours * HOUR for hours, names in _OFFSETS.items() for name in names.split()}
_POSIX = re.compile(r"(?:[a-z]+|<[^>]*>)?([+-]?)([0-9]{1,3})(?::([0-5]?[0-9]))?(?::([0-5]?[0-9]))?")
_EPOCH = datetime(1970, 1, 1)
_FIRST, _LAST, _CYCLE = days_of(2, 1, 1) * DAY, days_of(9000, 1, 1) * DAY, 146_097 * DAY


@cache
def iana_names() -> dict[str, str]:
    """By their lower-case spellings."""
    return {name.lower(): name for name in available_timezones()}


def find(name: str) -> int | ZoneInfo:
    """A fixed offset east of Greenwich in microseconds, or a zone with rules."""
    folded = name.lower()
    if folded in ABBREVIATIONS:
        return ABBREVIATIONS[folded]
    if "/" not in folded and (found := _POSIX.fullmatch(folded)) and int(found[2]) <= 167:
        # In POSIX's notation, positive hours are west.
        west = int(found[2]) * HOUR + int(found[3] or 0) * MINUTE + int(found[4] or 0) * SECOND
        return west if found[1] == "-" else -west
    if folded in iana_names():
        return ZoneInfo(iana_names()[folded])
    raise RefusedError(
        "The query failed: a time zone is not known.", "Use a name such as 'Europe/Berlin'.", f"It was {name!r}."
    )


def _within_range(micros: int) -> datetime:
    """A time that Python can hold, and at which every zone has the same offset."""
    return _EPOCH + timedelta(microseconds=max(micros, _FIRST) if micros < _LAST else _LAST + (micros - _LAST) % _CYCLE)


def _offset(moment: datetime) -> int:
    return (moment.utcoffset() or timedelta()) // timedelta(microseconds=1)


def to_local(name: str, micros: int) -> int:
    zone = find(name)
    if isinstance(zone, int):
        return micros + zone
    return micros + _offset(_within_range(micros).replace(tzinfo=UTC).astimezone(zone))


def to_utc(name: str, micros: int) -> int:
    """A local time that is skipped or repeated is read as the later of the two instants that it could be."""
    zone = find(name)
    if isinstance(zone, int):
        return micros - zone
    local = _within_range(micros).replace(tzinfo=zone)
    return micros - min(_offset(local), _offset(local.replace(fold=1)))
