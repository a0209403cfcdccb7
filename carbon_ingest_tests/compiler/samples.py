"""Values for the differential tests, as PostgreSQL's text: one strategy for each type, and for each kind of parameter."""

import json
import random
from datetime import date, datetime
from decimal import Decimal
from unittest import mock

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers


def among(text, separator="|"):
    return st.sampled_from(text.split(separator))


def integers(bits):
    limit = 2 ** (bits - 1)
    return (
        st.integers(-12, 12)
        | st.integers(-1000, 1000)
        | st.sampled_from([-limit, limit - 1])
        | st.integers(-limit, limit - 1)
    )


def decimals(whole, places):
    def of(digits, scale):
        return st.integers(-(10**digits) + 1, 10**digits - 1).map(lambda number: f"{Decimal(f'{number}e-{scale}'):f}")

    return (
        among("0|1|-1|0.5|1.5|2.5|-2.5|0.1|0.2|3|10|100|9999|10000")
        | of(4, 2)
        | of(min(whole, 8) + 2, 2)
        | of(whole + places, places)
    )


def arrays(elements):
    def text(items):
        return (
            "{"
            + ",".join("NULL" if item is None else json.dumps(str(item), ensure_ascii=False) for item in items)
            + "}"
        )

    return st.lists(elements | elements | st.none(), max_size=4).map(text)


def ranges(bounds, key=None):
    def text(pair, open_ends, brackets):
        low, high = ("" if is_open else bound for bound, is_open in zip(sorted(pair, key=key), open_ends, strict=True))
        return f"{brackets[0]}{low},{high}{brackets[1]}"

    seldom = st.sampled_from([False, False, False, True])
    return st.builds(text, st.tuples(bounds, bounds), st.tuples(seldom, seldom), among("[)|[]|(]|()")) | st.just(
        "empty"
    )


WORDS = among(
    '|a|A|ab|abc|b|B|a b| a |a,b,,c|é|É|straße|ǆ|İı|日本語|👩‍👧|%|_|a\\b|it\'s|"q"|NULL|12|x-1 y_2|Hello World|aaa'
)
TEXTS = WORDS | WORDS | st.text("abAB ,é1", max_size=8)
FLOATS = among("0|-0|1|-1|0.5|1.5|2.5|-2.5|0.1|3|100|1e6|1e15|1e-5|NaN|Infinity|-Infinity")
DATES = among(
    "2024-01-31|2024-02-29|2023-02-28|2024-03-10|2024-11-03|2024-12-30|2021-01-03|2000-01-01|1969-12-31"
    "|0001-01-01|0044-03-15 BC|12345-06-07"
) | st.dates(date(1900, 1, 1), date(2100, 1, 1))
TIMES = among("00:00:00|12:00:00|23:59:59.999999|01:30:00|02:30:00.5") | st.times()
TIMESTAMPS = among(
    "2024-01-31 00:00|2024-02-29 23:59:59.999999|2024-03-10 02:30|2024-03-10 07:30|2024-11-03 01:30|2024-11-03 06:30"
    "|2024-03-31 01:30|2024-10-27 01:30|1969-12-31 23:59:59.5|2000-01-01 12:00|0044-03-15 12:00 BC|12345-06-07 08:09:10"
) | st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1))
INTERVALS = among(
    "0|1 day|24 hours|30 days|1 mon|-1 mon|1 year|360 days|9 days|10 days|1 mon -1 day|-1 day 01:00|0.5 sec|100 hours"
) | st.builds(
    "{} mons {} days {:f} seconds".format,
    st.integers(-30, 30),
    st.integers(-70, 70),
    st.integers(-(10**12), 10**12).map(lambda micros: Decimal(micros).scaleb(-6)),
)
_JSON_SCALARS = among(
    'null|true|false|0|1|1.0|10|-2.50|1e2|12345678901234567.89|123456789012345678901|""|"a"|"b"|"é\\n\\"\\u00e9"|"10"'
)
_KEYS = among("a|b|ab|é|0")
JSONS = st.recursive(
    _JSON_SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.lists(st.tuples(_KEYS, inner), max_size=3).map(
            lambda pairs: "{" + ",".join(f'"{k}": {v}' for k, v in pairs) + " }"
        )
    ),
    max_leaves=5,
) | among(
    '{"a": 10}|{"a": "x", "b": {"a": [1, 2]}}|{"a": 12345678901234567.89}|[1, [2, 3], {"a": null}]|["a", "b"]|[]|{}'
)
_NETWORKS = "10.0.0.0/8|10.0.0.0/24|10.0.0.9/32|192.168.0.0/16|0.0.0.0/0|2001:db8::/32|::1/128"
_SMALL = st.integers(-3, 6)

BY_TYPE = {
    "bool": among("true|false"),
    "int2": integers(16),
    "int4": integers(32),
    "int8": integers(64) | st.just(9007199254740993),
    "float4": FLOATS | st.floats(-1024, 1024, width=32) | among("3e38|1e-40"),
    "float8": FLOATS | st.floats(-1e3, 1e3, allow_subnormal=False) | among("1e308|1e-300|9007199254740993"),
    "numeric(12,2)": decimals(10, 2),
    "numeric": decimals(12, 12).map(lambda text: text.rstrip("0").rstrip(".") if "." in text else text),
    "numeric(60,15)": decimals(45, 15) | st.just("NaN"),
    "money": decimals(8, 2),
    "text": TEXTS,
    "varchar(20)": TEXTS,
    "char(12)": TEXTS,
    "citext": TEXTS,
    "level": among("low|medium|high"),
    "bytea": among("\\x|\\x00|\\x616263|\\xc3a9|\\xff5c") | st.binary(max_size=70).map(lambda data: f"\\x{data.hex()}"),
    "uuid": st.uuids(),
    "date": DATES,
    "time": TIMES,
    "timestamp": TIMESTAMPS,
    "timestamptz": TIMESTAMPS,
    "interval": INTERVALS,
    "json": JSONS,
    "jsonb": JSONS,
    "inet": among(f"{_NETWORKS}|10.0.0.10|10.0.0.9/8|9.255.0.1|::ffff:1.2.3.4|2001:db8::1/64"),
    "cidr": among(_NETWORKS),
    "int4range": ranges(st.integers(-3, 12)),
    "int8range": ranges(st.integers(-3, 12)),
    "numrange": ranges(among("-1|0|1.0|1.5|9|10"), float),
    "daterange": ranges(among("2024-01-31|2024-02-29|2024-03-01|2024-12-30")),
    "tsrange": ranges(among("2024-01-31 00:00|2024-03-10 02:30|2024-11-03 01:30:00.5")),
    "tstzrange": ranges(among("2024-01-31 00:00|2024-03-10 02:30|2024-11-03 01:30:00.5")),
    "int4[]": arrays(_SMALL),
    "text[]": arrays(WORDS),
    "interval[]": arrays(among("1 day|24 hours|1 mon|30 days|9 days")),
    "numeric(12,2)[]": arrays(among("1|1.5|-2|10")),
}

_DATE_FORMATS = (
    'YYYY-MM-DD|YYYYMMDD|DD/MM/YYYY|DD Mon YYYY|YYYY-MM-DD HH24:MI:SS|YYYY-MM-DD"T"HH24:MI:SS.US|HH12:MI AM|YYYY-MM'
    "|MM/DD/YY|Day, FMDDth Month YYYY|DY dy MON mon|IYYY-IW-ID"
)
# A parameter that has one of these names, and that type, takes these values in place of any of its type.
BY_PARAMETER = {
    **{(name, "int4"): _SMALL for name in ("start", "stop", "count", "index", "offset", "digits", "step")},
    **{(name, "int8"): _SMALL for name in ("start", "stop", "count", "step")},
    **{(name, "numeric"): among("-1|0|0.5|1|2|2.5|3|10") for name in ("start", "stop", "step", "exponent", "base")},
    **{
        (name, kind): among("2024-01-31|2024-03-01 12:00|2024-06-30")
        for name in ("start", "stop")
        for kind in ("timestamp", "timestamptz")
    },
    **{
        (name, "int4"): st.integers(-1, 32)
        for name in ("day", "mday", "days", "weeks", "hour", "hours", "min", "mins", "years")
    },
    **{(name, "int4"): st.integers(0, 13) for name in ("month", "months")},
    **{(name, "float8"): among("0|0.5|59.9999999|60|61|-1|30") for name in ("sec", "secs")},
    **{(name, "float8"): among("-1|0|0.1|0.3|1|2.5|10|1e9|NaN") for name in ("operand", "low", "high")},
    ("year", "int4"): among("2024|2023|1|-44|0|1900"),
    ("shift", "int4"): st.integers(-2, 70),
    ("number", "int4"): among("0|1|1|1|2|-1"),
    ("dimension", "int4"): among("1|1|1|2|0"),
    ("factor", "float8"): among("0|1|-1|0.5|1.5|3|7|-0.1|1000|NaN"),
    ("fraction", "float8"): among("0|0.5|0.25|0.9|1|1.5"),
    ("fractions", "float8[]"): among("{0.5}|{0,0.3,1}|{NULL,0.5}|{}"),
    ("step", "interval"): among("1 mon|7 days|-1 mon|0|1 mon 1 day"),
    ("stride", "interval"): among("15 min|1 day|7 days|1 mon|0|1 day 1 sec"),
    ("offset", "interval"): among("0|03:00|-05:30|1 day"),
    ("separator", "text"): among(",| |a||ab"),
    ("separator", "citext"): among(",| |a|AB|É"),
    ("characters", "text"): among(" |ab|é|"),
    ("escape", "text"): among("\\|#|a||ab"),
    ("bounds", "text"): among("[)|[]|(]|()|x"),
    ("form", "text"): among("NFC|NFD|NFKC|nfkd"),
    ("key", "text"): _KEYS,
    ("path", "text[]"): arrays(among("a|a|b|0|1|-1|5")),
    ("representation", "text"): among("hex|base64|escape|HEX|other"),
    ("encoded", "text"): among("|616263|YWJj|YQ==|a\\000\\\\|6|é"),
    ("encoding", "text"): among("UTF8|utf-8|LATIN1"),
    ("template", "text"): among("%s|%s and %s|%I|%L|%5s.|%-5s.|%2$s %1$s|100%%|%d|plain"),
    ("like", "text"): among("%|a%|%b|_|a_c|%\\%%|\\_|A%|%É%||a\\\\b|%a%b%|a %|(a)%|[ab]*|#%|___"),
    ("pattern", "text"): among(
        r"a;^a;b$;;.;a*;a|ab;(a)(b)?;(a|ab)(c|bcd)?;[a-c]+;[^a]+;\d+;\s+;\w+;\W;[[:alpha:]]+;[[:upper:]];\ma;\yb\y;(.)\1;a{2};a.*?;"
        r"(?i)É;(?=b);,\s*;(;*;[a;\q;^(\w+) (\w+)$;[\d\s];\\;(?:a,)+",
        ";",
    ),
    ("flags", "text"): among("||i|g|gi|n|c|z"),
    ("replacement", "text"): among(r"|x|<\&>|\1-\2|\\|é\x"),
    ("field", "text"): among(
        "year|month|day|hour|minute|second|milliseconds|microseconds|week|quarter|dow|isodow|doy|isoyear"
        "|decade|century|millennium|epoch|YEARS|timezone"
    ),
    ("unit", "text"): among(
        "year|month|day|hour|minute|second|milliseconds|week|quarter|decade|century|millennium|MONTH|moon"
    ),
    ("zone", "text"): among(
        "UTC|America/New_York|europe/london|Asia/Kolkata|Australia/Lord_Howe|UTC+3|BST|EST|CET|+05:30|-3|Etc/GMT+5|Mars"
    ),
    ("date_format", "text"): among(
        f"{_DATE_FORMATS}|Q W WW D DDD J CC|FMHH12 FMMI SS MS FF2 a.m. BC|TZ OF|RM YY SSSS|"
    ),
    ("formatted", "text"): among(
        "2024-02-29|20240131|31/01/2024|05 Dec 2000|2024-02-29 23:59:59|2024-01-31T01:02:03.5|11:30 PM"
        "|2024-3|01/31/24|2023-02-30|nonsense"
    ),
    ("number_format", "text"): among(
        "999|FM999|0000|FM0000|999.99|FM999.99|FM990.00|9,999,999.99|FM9G999D00|S999|999S|999MI|MI999|SG999"
        "|999PR|$999.00|FM$9,990.00|L999|990.0%|.99|"
    ),
    ("number", "text"): among("1|12|-12|123.45|1,234.5|$12.00|0.5|x"),
}


def drawn(strategy, count, number):
    """That many values, of which about one in ten is NULL."""
    found = []

    @seed(number)
    @settings(
        max_examples=count,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        deadline=None,
    )
    @given(strategy)
    def collect(value):
        found.append(str(value))

    # Hypothesis also draws the constants of whichever of our modules are imported, which would make a seed mean nothing.
    with mock.patch.object(providers, "_get_local_constants", providers.Constants):
        providers.CONSTANTS_CACHE.cache.clear()
        collect()
    chance = random.Random(number)
    values = (found * count)[:count]
    chance.shuffle(values)
    return [None if chance.random() < 0.1 else value for value in values]
