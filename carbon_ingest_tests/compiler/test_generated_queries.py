"""Expressions that are composed at random from the allow-list, in queries of several shapes."""

import random
import re
from collections import Counter

import pytest

from carbon_ingest_tests.compiler import samples
from carbon_ingest_tests.compiler.conftest import ROWS, column_name
from carbon_ingest_tests.compiler.reference import COPY, ORIGIN
from carbon_ingest_tests.compiler.test_allow_list import ENTRIES, ROUNDED, call_of

pytestmark = pytest.mark.slow

_COLUMNS = {kind: [kind] for kind in samples.BY_TYPE if kind.isalnum() and not kind.endswith("range")} | {
    "numeric": ["numeric(12,2)", "numeric(12,2)", "numeric", "int4"],
    "text": ["text", "text", "varchar(20)", "char(12)"],
    "int4": ["int4", "int2"],
    "text[]": ["text[]"],
}
_SORTABLE = ["int4", "int8", "numeric", "float8", "text", "date", "timestamptz", "interval", "bool", "level", "jsonb"]
# Their last digits may differ, and a function of those could differ by any amount. Or they have no one answer.
_LEFT_OUT = re.compile(rf"(?!/$)({ROUNDED})|random|gen_random_uuid|pg_typeof|repeat|scale|to_char|factorial")
_FUNCTIONS = [
    entry
    for entry in ENTRIES
    if entry.kind == "function" and not _LEFT_OUT.fullmatch(entry.name)
    if all(parameter.type in _COLUMNS and parameter.type != "money" for parameter in entry.parameters)
]
_SHAPES = (
    "SELECT {value}, {other} FROM @v WHERE id IN ($keys) ORDER BY id",
    "SELECT id FROM (SELECT * FROM @v WHERE id IN ($keys) OFFSET 0) v WHERE {condition} ORDER BY {value}, id",
    "SELECT min(id), count(*) FILTER (WHERE {condition}), count(DISTINCT {other}) FROM @v WHERE id IN"
    " ($keys) GROUP BY {value} ORDER BY 1",
    "SELECT id, rank() OVER (PARTITION BY {condition} ORDER BY {value} DESC), lag({other}) OVER (ORDER"
    " BY id) FROM @v WHERE id IN ($keys) ORDER BY id",
    "WITH t AS MATERIALIZED (SELECT id, {value} AS k FROM @v WHERE id IN ($keys)) SELECT a.id,"
    " count(b.id) FROM t a LEFT JOIN t b ON a.k > b.k GROUP BY 1 ORDER BY 1",
    "SELECT DISTINCT ON (k) id FROM (SELECT id, {value} AS k FROM @v WHERE id IN ($keys)) t ORDER BY k, id DESC",
    "WITH t AS MATERIALIZED (SELECT id, {value} AS k, {condition} AS c FROM @v WHERE id IN ($keys))"
    " SELECT id, k IN (SELECT k FROM t WHERE c) FROM t ORDER BY 1",
)


class Composer:
    def __init__(self, sampled, chance):
        self.sampled, self.chance, self.calls = sampled, chance, []

    def leaf(self, column, *, is_constant=False):
        rows = [row for row, value in enumerate(self.sampled.values[column][1]) if value not in (None, "moon", "Mars")]
        return self.sampled.literal(column, self.chance.choice(rows)) if is_constant else column

    def call(self, entry, depth):
        return call_of(
            entry,
            [
                self.leaf(column_name(p.type, 0, p.name), is_constant=p.mark == "!" or self.chance.random() < 0.7)
                if (p.name, p.type) in samples.BY_PARAMETER
                else self.of(p.type, depth)
                for p in entry.parameters
            ],
        )

    def of(self, kind, depth):
        pick, roll = self.chance.choice, self.chance.random()
        functions = [entry for entry in _FUNCTIONS if entry.result == kind]
        if not depth or roll < 0.1:
            stored = pick(_COLUMNS[kind])
            leaf = self.leaf(column_name(stored, self.chance.randrange(3)), is_constant=self.chance.random() < 0.2)
            return f"{leaf}::{kind}" if stored.partition("(")[0] != kind else leaf
        if kind == "bool" and roll < 0.7:
            other = pick(_SORTABLE)
            comparison = f"({self.of(other, depth - 1)} {pick(['=', '<', '>=', '<>'])} {self.of(other, depth - 1)})"
            return f"({comparison} {pick(['AND', 'OR'])} {self.of('bool', 0)})" if roll < 0.3 else comparison
        if kind == "text" and roll < 0.25:
            return f"({self.of(pick(['int4', 'date', 'timestamptz', 'interval', 'float8', 'jsonb']), depth - 1)})::text"
        if roll < 0.8 and functions:
            self.calls.append(self.call(pick(functions), depth - 1))
            return self.calls[-1]
        first, second = self.of(kind, depth - 1), self.of(kind, depth - 1)
        return pick(
            [f"coalesce({first}, {second})", f"CASE WHEN {self.of('bool', depth - 1)} THEN {first} ELSE {second} END"]
        )


@pytest.mark.parametrize("shape", range(len(_SHAPES)))
def test_composed_queries(sampled, shape, request):
    reference, outcomes = sampled.reference, Counter()
    for number in range(150 if request.config.getoption("--long") else 12):
        composer = Composer(sampled, chance := random.Random(f"{sampled.seed} {shape} {number}"))
        parts = {name: composer.of(chance.choice(_SORTABLE), 3) for name in ("value", "other")}
        parts["condition"] = composer.of("bool", 3)
        # Rows on which any part fails are left out, since neither engine promises which parts it computes.
        each = f"SELECT {', '.join([*parts.values(), *composer.calls])} FROM @v WHERE id = "
        keys = [key for key in range(ROWS) if not isinstance(reference.theirs(f"{each}{key}"), Exception)]
        if keys:
            query = _SHAPES[shape].format(**parts).replace("$keys", ", ".join(map(str, keys)))
            outcomes.update(reference.check(query, route, rounds=" / " in query) for route in (COPY, ORIGIN))
    assert outcomes["answered"] > outcomes.total() / 2
