"""`extract`, `date_trunc` and `to_char`, whose SQL depends on a unit or a format that is given as a constant."""

from carbon_ingest.compiler.callbacks import MICROS_OF, MONTHS_OF
from carbon_ingest.compiler.constants import constant
from carbon_ingest.compiler.fragments import Expr, filled, reusing, typed
from carbon_ingest.compiler.refusals import unsupported
from carbon_ingest.compiler.types import FLOAT8, NUMERIC, TEXT, decimal
from carbon_ingest.compiler.values import date_formats
from carbon_ingest.compiler.values.calendar import DAY, SECOND
from carbon_ingest.compiler.values.intervals import MICROS_IN, UNITS


def _part(name: str) -> str:
    return f"{ {'dow': 'dayofweek', 'doy': 'dayofyear'}.get(name, name) }($0)"


def _counted(year: str) -> str:
    """There is no year 0."""
    return f"({year} - CAST({year} <= 0 AS INTEGER))"


def _era(years: int) -> str:
    return f"CASE WHEN {_YEAR} > 0 THEN ({_YEAR} + {years - 1}) // {years} ELSE -(({years} - {_YEAR}) // {years}) END"


def _floor(number: str, size: int) -> str:
    return f"({number} - ({number} % {size} + {size}) % {size})"


_YEAR, _JULIAN = _part("year"), "(CAST($0 AS DATE) - DATE '1970-01-01' + 2440588)"
# Each field's SQL gives an integer, with this many of its digits after the point.
_CLOCK = {
    "hour": (_part("hour"), 0),
    "minute": (_part("minute"), 0),
    "second": (_part("microsecond"), 6),
    "millisecond": (_part("microsecond"), 3),
    "microsecond": (_part("microsecond"), 0),
}
_CALENDAR = {
    **{name: (_part(name), 0) for name in ("day", "month", "quarter", "week", "dow", "isodow", "doy")},
    "year": (_counted(_YEAR), 0),
    "isoyear": (_counted(_part("isoyear")), 0),
    "decade": (f"{_floor(_YEAR, 10)} // 10", 0),
    "century": (_era(100), 0),
    "millennium": (_era(1000), 0),
}
_SECONDS_OF_MONTHS = f"CAST({_YEAR} AS HUGEINT) * 31557600 + {_part('month')} * 2592000"
_FIELDS = {
    "date": _CALENDAR | {"epoch": ("CAST($0 - DATE '1970-01-01' AS BIGINT) * 86400", 0), "julian": (_JULIAN, 0)},
    "time": _CLOCK | {"epoch": ("epoch_us($0)", 6)},
    "timestamp": _CALENDAR | _CLOCK | {"epoch": ("epoch_us($0)", 6)},
    "interval": {
        **_CLOCK,
        **{name: (_part(name), 0) for name in ("day", "month", "year")},
        **{
            name: (f"{_YEAR} // {years}", 0) for name, years in (("decade", 10), ("century", 100), ("millennium", 1000))
        },
        "epoch": (f"({_SECONDS_OF_MONTHS} + {_part('day')} * 86400) * {SECOND} + {MICROS_OF}", 6),
    },
}
_FIELDS["timestamptz"] = _FIELDS["timestamp"] | dict.fromkeys(
    ("timezone", "timezone_hour", "timezone_minute"), (f"{_YEAR} * 0", 0)
)


def _unit(text: str) -> str:
    return UNITS.get(text.lower(), text.lower())


def _field(unit: str, value: Expr) -> tuple[str, int]:
    fields = _FIELDS[value.type.name]
    if _unit(unit) not in fields:
        raise unsupported(f"That field of the type {value.type}", f"It has: {', '.join(fields)}.")
    return fields[_unit(unit)]


def extract(unit: Expr, value: Expr) -> Expr:
    if unit.value is None:
        return constant(NUMERIC, None)
    number, scale = _field(unit.value, value)
    precision = 24 if _unit(unit.value) == "epoch" else 12
    shifted = f" * {10**-scale:.{scale}f}" if scale else ""
    kind = decimal(precision, scale)
    return filled(kind, f"CAST(CAST({number} AS DECIMAL({precision},0)){shifted} AS {kind.held_as})", value)


def date_part(unit: Expr, value: Expr) -> Expr:
    if unit.value is None:
        return constant(FLOAT8, None)
    number, scale = _field(unit.value, value)
    # PostgreSQL adds the parts of these as doubles, in this order.
    if (value.type.name, _unit(unit.value)) == ("interval", "epoch"):
        return filled(
            FLOAT8,
            f"CAST({MICROS_OF} AS DOUBLE) / {SECOND} + year($0) * 31557600 + month($0) * 2592000 + day($0) * 86400",
            value,
        )
    if _unit(unit.value) in ("second", "millisecond"):
        parts = f"{number} // {SECOND} * {SECOND // 10**scale} + CAST({number} % {SECOND} AS DOUBLE) / {10**scale}"
        return filled(FLOAT8, parts, value)
    return filled(FLOAT8, f"CAST({number} AS DOUBLE) / {10**scale}", value)


_FIRST_YEARS = {"decade": _floor(_YEAR, 10), "century": f"{_floor(f'({_YEAR} - 1)', 100)} + 1"}
_FIRST_YEARS["millennium"] = f"{_floor(f'({_YEAR} - 1)', 1000)} + 1"


def truncated(unit: Expr, value: Expr) -> Expr:
    name = _unit(unit.value or "")
    if unit.value is None:
        return constant(value.type, None)
    if name in _FIRST_YEARS:
        return filled(value.type, f"CAST(make_date({_FIRST_YEARS[name]}, 1, 1) AS TIMESTAMP)", value)
    if name in MICROS_IN or name == "day":
        return filled(value.type, f"make_timestamp({_floor('epoch_us($0)', MICROS_IN.get(name, DAY))})", value)
    if name not in ("week", "month", "quarter", "year"):
        raise unsupported("That unit of date_trunc", "It takes microseconds to millennium, such as 'hour' or 'month'.")
    return filled(value.type, f"CAST(date_trunc('{name}', $0) AS TIMESTAMP)", value)


_SHOWN_YEAR, _ISO_YEAR = f"abs({_counted(_YEAR)})", f"abs({_counted(_part('isoyear'))})"
_HOUR, _MICROS = _part("hour"), f"{_part('microsecond')} % {SECOND}"
# Each field's number, and the digits that it is padded to.
_CLOCK_NUMBERS = {
    **dict.fromkeys(("HH", "HH12"), (f"({_HOUR} + 11) % 12 + 1", 2)),
    "HH24": (_HOUR, 2),
    "MI": (_part("minute"), 2),
    "SS": (_part("second"), 2),
    **dict.fromkeys(("SSSS", "SSSSS"), (f"{MICROS_OF} // {SECOND}", 0)),
}
_FRACTIONS = {"MS": 3, "US": 6} | {f"FF{digits}": digits for digits in range(1, 7)}
_NUMBERS = {
    **_CLOCK_NUMBERS,
    **{"Y" * digits: (f"{_SHOWN_YEAR} % {10**digits}", digits) for digits in (1, 2, 3)},
    **{"I" + "Y" * (digits - 1): (f"{_ISO_YEAR} % {10**digits}", digits) for digits in (1, 2, 3)},
    "YYYY": (_SHOWN_YEAR, 4),
    "IYYY": (_ISO_YEAR, 4),
    "MM": (_part("month"), 2),
    "DD": (_part("day"), 2),
    "DDD": (_part("doy"), 3),
    "IDDD": (f"({_part('week')} - 1) * 7 + {_part('isodow')}", 3),
    "J": (_JULIAN, 0),
    "D": (f"{_part('dow')} + 1", 0),
    "ID": (_part("isodow"), 0),
    "W": (f"({_part('day')} - 1) // 7 + 1", 0),
    "WW": (f"({_part('doy')} - 1) // 7 + 1", 2),
    "IW": (_part("week"), 2),
    "Q": (_part("quarter"), 0),
    "CC": (_era(100), 2),
}
_INTERVAL_NUMBERS = {name: _CLOCK_NUMBERS[name] for name in ("HH24", "MI", "SS", "SSSS", "SSSSS")} | {
    "YYYY": (_YEAR, 4),
    "MM": (f"{MONTHS_OF} % 12", 2),
    "DD": (_part("day"), 2),
    **dict.fromkeys(("HH", "HH12"), (f"CASE WHEN {_HOUR} % 12 = 0 THEN 12 ELSE {_HOUR} % 12 END", 2)),
}
_ROMAN = "['I', 'II', 'III', 'IV', 'V', 'VI', 'VII', 'VIII', 'IX', 'X', 'XI', 'XII']"
# Each field's text, and the width that it is padded to.
_WORDS = {
    "MONTH": ("monthname($0)", 9),
    "MON": ("left(monthname($0), 3)", 0),
    "DAY": ("dayname($0)", 9),
    "DY": ("left(dayname($0), 3)", 0),
    "RM": (f"{_ROMAN}[{_part('month')}]", 4),
    **dict.fromkeys(("AM", "PM"), (f"CASE WHEN {_HOUR} < 12 THEN 'AM' ELSE 'PM' END", 0)),
    **dict.fromkeys(("A.M.", "P.M."), (f"CASE WHEN {_HOUR} < 12 THEN 'A.M.' ELSE 'P.M.' END", 0)),
    **dict.fromkeys(("AD", "BC"), (f"CASE WHEN {_YEAR} > 0 THEN 'AD' ELSE 'BC' END", 0)),
    **dict.fromkeys(("A.D.", "B.C."), (f"CASE WHEN {_YEAR} > 0 THEN 'A.D.' ELSE 'B.C.' END", 0)),
    "TZH": ("'+00'", 0),
    "TZM": ("'00'", 0),
    "OF": ("'+00'", 0),
}
_ORDINAL = "CASE WHEN abs({0}) % 100 // 10 = 1 OR abs({0}) % 10 NOT IN (1, 2, 3) THEN 'th' ELSE ['st', 'nd', 'rd'][abs({0}) % 10] END"


def _formatted_field(field: date_formats.Field, kind: str) -> str:
    name, case = field.name.upper(), "upper" if field.name.isupper() else "lower" if field.name.islower() else ""
    numbers = _INTERVAL_NUMBERS if kind == "interval" else _NUMBERS
    if name in _FRACTIONS and not field.ordinal:
        return f"printf('%0{_FRACTIONS[name]}d', {_MICROS} // {10 ** (6 - _FRACTIONS[name])})"
    if name in numbers:
        number, digits = f"({numbers[name][0]})", numbers[name][1] if field.is_padded else 0
        # The sign of a negative day takes the place of a digit. That of any other field does not.
        text = f"printf('%0{digits or 1}d', {number})"
        if name != "DD":
            text = f"CASE WHEN {number} < 0 THEN printf('%0{digits + 1}d', {number}) ELSE {text} END"
        suffix = f" || {'upper' if field.ordinal == 'TH' else 'lower'}({_ORDINAL.format(number)})"
        return text + (suffix if field.ordinal else "")
    words = _WORDS | {"TZ": ("'UTC'" if kind == "timestamptz" else "''", 0)}
    if name not in words or kind == "interval":
        raise unsupported(f"{field.name} in the format of {'an interval' if kind == 'interval' else 'a timestamp'}")
    text, width = words[name]
    return f"rpad({case}({text}), {width}, ' ')" if width and field.is_padded else f"{case}({text})"


def to_char(value: Expr, template: Expr) -> Expr:
    if not template.value:
        return constant(TEXT, None)

    def build(moment: Expr) -> Expr:
        pieces = [
            constant(TEXT, part)
            if isinstance(part, str)
            else filled(TEXT, _formatted_field(part, value.type.name), moment)
            for part in date_formats.parts(template.value)
        ]
        return typed(TEXT, t"(CASE WHEN {moment} IS NOT NULL THEN concat({[constant(TEXT, ''), *pieces]}) END)")

    return reusing([value], build)
