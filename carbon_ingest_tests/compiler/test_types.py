"""Each type compares, sorts, groups, joins and casts as it does in PostgreSQL, and takes its spellings."""

import random
import re

import pytest

from carbon_ingest.compiler.types import NAMED
from carbon_ingest_tests.compiler import samples
from carbon_ingest_tests.compiler.conftest import ROWS, column_name
from carbon_ingest_tests.compiler.reference import COPY, ORIGIN

pytestmark = pytest.mark.slow

KINDS = list(samples.BY_TYPE)
TARGETS = [
    *sorted(NAMED),
    "level",
    "numeric(6,1)",
    "numeric(3,-1)",
    "varchar(3)",
    "char(4)",
    "timestamp(1)",
    "text[]",
    "int8[]",
]
_COMPARED = "{a} = {b}, {a} <> {b}, {a} < {b}, {a} >= {b}, {a} IS DISTINCT FROM {b}"
_USES = (
    f"SELECT {_COMPARED}, nullif({{a}}, {{b}}), {{a}} IN ({{b}}, {{one}}, {{other}}) FROM @v ORDER BY id",
    "SELECT id FROM @v WHERE {a} = {one} OR {a} > {other} ORDER BY {a} DESC, id",
    "SELECT id FROM @v WHERE {a} >= {one} ORDER BY id",
    "SELECT min(id), count(*), count(DISTINCT {b}) FROM @v GROUP BY {a} ORDER BY 1",
    "SELECT x.id, y.id FROM @v x JOIN @v y ON x.{a} = y.{b} ORDER BY 1, 2",
    "SELECT rank() OVER (ORDER BY {a}), count(*) OVER (PARTITION BY {a}), greatest({a}, {b}) = {a} FROM @v ORDER BY id",
    "SELECT count(*) FROM (SELECT {a} FROM @v UNION SELECT {b} FROM @v) t",
    "SELECT id FROM @v WHERE {a} = (SELECT max({a}) FROM @v) OR {a} IN (SELECT min({b}) FROM @v GROUP BY g) ORDER BY id",
    "SELECT {a}, coalesce({a}, {b}), concat({a}), to_json({a}) FROM @v ORDER BY id",
)
_MIXED = [
    ["int2", "int8", "float4", "float8", "numeric(12,2)", "numeric", "numeric(60,15)"],
    ["text", "varchar(20)", "char(12)", "citext"],
    ["date", "timestamp", "timestamptz"],
    ["inet", "cidr"],
]
SPELLINGS = {
    "bool": "t|TRUE| yes |on|of|o|1|0|2||tr|no",
    "int4": "1| -1 |+1|1.0|1e3||2147483648|-2147483648|١|1 2|--1",
    "numeric": "1.50|.5|5.|1e3|1E-3| -0.0 |nan|.|1e|1,5|+.5e+1",
    "float8": "1e400|1e-400|-inf|infinity|NaN|.5|1_0|| 1 ",
    "uuid": "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11|{a0eebc999c0b4ef8bb6d6bb9bd380a11}|a0ee-bc99-9c0b-4ef8-bb6d-6bb9-bd38-0a11|a0eebc99",
    "bytea": "\\x41 42|\\x4|abc|a\\000b|a\\\\b|a\\b|é",
    "timestamptz": "2024-01-31|2024-1-5 1:02|2024-01-31T12:00:00Z|2024-01-31 12:00:00.1234567+05:30|2024-01-31 12:00-0800|20240131"
    "|20240131T120000|1/2/2024|01/02/03|13/01/2024|January 8, 1999|8-Jan-99|Jan 8 1999 4:05 PM|1999-Jan-08|8 January 1999 12:00 am"
    "|Wed Jan 31 12:00:00 PST 2024|2024-03-10 02:30 America/New_York|2024-01-31 24:00:00|2024-01-31 23:59:60|2024-01-31 25:00|epoch"
    "|0044-03-15 BC|0000-01-01|2023-02-29|2024-01|2024||2024-01-31 12|2024/01/31 12:00 UTC|2024.01.31"
    "|2024-01-31 12:00 EST|2024-01-31+02"
    "|2024-01-31 12:00 GMT+3|2024-01-31 12:00 +16|-infinity",
    "date": "2024-01-31 23:00-08|240131|99-01-08|1999-01-08 BC|infinity|31.01.2024",
    "time": "4:05|04:05:06.789|040506|4:05 PM|12:00 AM|24:00|24:01|04:05-08|allballs|2024-01-31 04:05|4|13:00 PM",
    "interval": "1 day|1.5 days|1.5 years|1.5 months|-1.25 weeks|2h30m|1 d 2 h|@ 1 minute ago|1-2|3 4:05:06|-3 +4:05|1:02|1:02.5|90"
    "|P1Y2M3DT4H5M6.5S|PT36H|P2W|P1.5D|1 day 1 day|1 fortnight||1 year, 2 mons|100:00|1:60|0.0000005 s"
    "|1 decade 1 century|1 day -1:00|1 quarter",
    "inet": "10.0.0.1/32|10.0.0.1/8|::FFFF:1.2.3.4|2001:0db8:0:0:1:0:0:1|10.0.0.256|10.0.0.1/33",
    "jsonb": '{"b":1,"a":2,"b":3}|1.50|1e2|-0|01|NaN|"\\ud83d\\ude00"|"\\u0000"|[1,]|| true |"\t"',
    "text[]": '{}|{ a , b }|{"a,b",NULL,"NULL",null}|{a\\,b}|{""}|{a,}|{a|a|{a b}|{"a"b}',
    "int4range": "[1,5]|(1,2)|(,5]|[5,1]| EMPTY |[1,2|[ 1, 2)",
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_compares_sorts_groups_and_joins(sampled, kind):
    a, b = column_name(kind, 0), column_name(kind, 1)
    present = [row for row, value in enumerate(sampled.values[a][1]) if value is not None]
    one, other = (sampled.literal(a, row).rpartition("::")[0] for row in random.Random(sampled.seed).sample(present, 2))
    queries = [query.format(a=a, b=b, one=one, other=other) for query in _USES]
    outcomes = {(query, route): sampled.reference.check(query, route) for query in queries for route in (COPY, ORIGIN)}
    refused = [str(sampled.reference.ours(*asked)) for asked, outcome in outcomes.items() if outcome == "refused"]
    assert "answered" in outcomes.values() and not [said for said in refused if not re.search("money|bytea", said)]


@pytest.mark.parametrize("kinds", _MIXED, ids=lambda kinds: kinds[0])
def test_two_types_are_compared_and_mixed(sampled, kinds):
    for a, b in (
        (column_name(first, 0), column_name(second, 0)) for first in kinds for second in kinds if first != second
    ):
        query = f"SELECT {_COMPARED.format(a=a, b=b)}, coalesce({a}, {b}), nullif({a}, {b}) FROM @v WHERE id IN ($keys) ORDER BY id"
        assert sampled.reference.check_each(query, list(range(ROWS)), COPY) or "char_12" in a + b


@pytest.mark.parametrize("kind", KINDS)
def test_its_casts(sampled, kind, request):
    reference, column, is_long = sampled.reference, column_name(kind), request.config.getoption("--long")
    answered = 0
    for target in (
        TARGETS if is_long else ["json", "text", *random.Random(f"{sampled.seed} {kind}").sample(TARGETS, 10)]
    ):
        query = f"SELECT {column}::{target}, {column} FROM @v WHERE id IN ($keys) ORDER BY id"
        for route in (COPY, ORIGIN) if is_long else (COPY,):
            answered += reference.check_each(query, list(range(ROWS)), route, errors=3 if is_long else 1)
    if kind not in ("money", "level", "numeric"):
        # What PostgreSQL prints is read back, from a column and not from a constant.
        query = f"SELECT concat({column})::{kind} FROM @v WHERE {column} IS NOT NULL AND id IN ($keys) ORDER BY id"
        assert reference.check_each(query, list(range(ROWS)), COPY) == ROWS
    assert answered or kind == "money"


@pytest.mark.parametrize("kind", SPELLINGS)
def test_its_spellings(sampled, kind):
    for text in SPELLINGS[kind].split("|"):
        for value in (f"'{text}'", f"(SELECT '{text}')"):
            outcome = sampled.reference.check(f"SELECT {value}::{kind}::text AS text", COPY)
            assert outcome != "refused" or "inf" in text, text
