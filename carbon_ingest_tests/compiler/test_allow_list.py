"""Every entry of the allow-list gives PostgreSQL's answer or error. A new entry is tested by being there."""

import random
import re

import pytest

from carbon_ingest.compiler.allow_list import SECTIONS
from carbon_ingest_tests.compiler import samples
from carbon_ingest_tests.compiler.conftest import GROUPS, ROWS, column_name
from carbon_ingest_tests.compiler.reference import COPY, ORIGIN

pytestmark = pytest.mark.slow

ENTRIES = [entry for entries in SECTIONS.values() for entry in entries]
_NUMERICS = ["numeric(12,2)", "numeric", "numeric(60,15)"]
_CHOICES = {
    "numeric": _NUMERICS,
    "bpchar": ["char(12)"],
    "element": ["int4", "text", "interval", "numeric(12,2)"],
    "any": [
        "text",
        "int4",
        "numeric(12,2)",
        "timestamptz",
        "bool",
        "float8",
        "interval",
        "text[]",
        "jsonb",
        "char(12)",
        "level",
    ],
    "scalar": ["int4", "bool", "date", "numeric(12,2)", "inet"],
    "record": ["int4"],
}
_CHOICES["array"] = [f"{kind}[]" for kind in _CHOICES["element"]]
ROUNDED = (
    r"/|avg|sum|sqrt|exp|ln|log.*|pow.*|\^|var.*|stddev.*|regr_.*|covar_.*|corr|\|+/|cbrt|a?(sin|cos|tan)h?|cot|atan2"
)
_ORDERED = "array_agg|string_agg|jsonb?_agg|jsonb?_object_agg"
# These have no one answer, so something that must hold of it is compared.
_PROPERTIES = {
    "random": "{} BETWEEN 0 AND 1",
    "gen_random_uuid": "length({}::text)",
    "any_value": "{} IS NULL",
    "pg_typeof": "{}::text",
}
_SINCE = {"any_value": 16}


def _signature(entry):
    return f"{entry.name}({', '.join(parameter.type for parameter in entry.parameters)})"


def _columns(entry, chance, choice):
    """The columns for one way to call it. `choice` picks among the types that a parameter can have."""
    parameters = list(entry.parameters)
    while choice and parameters and (parameters[-1].mark == "?" or parameters[-1].default) and chance.random() < 0.6:
        parameters.pop()
    parameters += parameters[-1:] if parameters and parameters[-1].mark == "..." else []
    columns = []
    for position, parameter in enumerate(parameters):
        kinds = _CHOICES.get(parameter.type, [parameter.type])
        name, kind = parameter.name, "text" if parameter.name == "key" and parameter.type == "any" else parameter.type
        if (name, kind) in samples.BY_PARAMETER:
            columns.append(column_name(kind, 0, name))
        else:
            columns.append(column_name(kinds[(choice + position * (parameter.type == "any")) % len(kinds)], position))
    return columns


def call_of(entry, arguments):
    if entry.is_operator:
        return (
            f"({arguments[0]} {entry.name} {arguments[1]})" if len(arguments) == 2 else f"({entry.name} {arguments[0]})"
        )
    name = f'"{entry.name}"'
    if entry.kind == "ordered":
        return f"{name}({', '.join(arguments[:-1])}) WITHIN GROUP (ORDER BY {arguments[-1]})"
    listed = ", ".join(
        f"ROW({value}, 'a')" if p.type == "record" else value
        for p, value in zip([*entry.parameters, *entry.parameters], arguments, strict=False)
    )
    order = " ORDER BY id" if re.fullmatch(_ORDERED, entry.name) else ""
    call = f"{name}({listed or '*' * (entry.name == 'count')}{order})"
    return _PROPERTIES.get(entry.name, "{}").format(call)


def _query(entry, arguments):
    call = call_of(entry, arguments)
    if entry.kind in ("aggregate", "ordered"):
        return f"SELECT {call}, g FROM @v WHERE g IN ($keys) GROUP BY g ORDER BY g", range(GROUPS)
    if entry.kind == "window":
        return f"SELECT {call} OVER (PARTITION BY g ORDER BY id), id FROM @v WHERE g IN ($keys) ORDER BY id", range(
            GROUPS
        )
    shown = "".join(f", {column} AS a{index}" for index, column in enumerate(arguments) if column.isidentifier())
    if entry.kind == "set":
        return (
            f"SELECT s.*{shown} FROM @v, {call} WITH ORDINALITY s WHERE id IN ($keys) ORDER BY id, ordinality",
            range(ROWS),
        )
    return f"SELECT {call}{shown} FROM @v WHERE id IN ($keys) ORDER BY id", range(ROWS)


def _with_constants(sampled, entry, columns, row, *, always):
    """Columns become their values in one row: those that must be constants, or all but the first."""
    parameters = [*entry.parameters, *entry.parameters]
    return [
        sampled.literal(column, row)
        if parameter.mark == "!"
        or parameter.name.startswith("fraction")
        or (always and position and entry.kind != "ordered")
        else column
        for position, (column, parameter) in enumerate(zip(columns, parameters, strict=False))
    ]


@pytest.mark.parametrize("entry", ENTRIES, ids=_signature)
def test_entry(sampled, entry, request):
    reference, chance = sampled.reference, random.Random(f"{sampled.seed} {_signature(entry)}")
    if reference.version < _SINCE.get(entry.name, 0):
        # Its translation is still run. Only the reference is missing.
        assert not isinstance(reference.ours(_query(entry, ["int4_a"])[0].replace("$keys", "0"), COPY), Exception)
        return
    is_long, rounds = request.config.getoption("--long"), bool(re.fullmatch(ROUNDED, entry.name))
    kinds = max((len(_CHOICES.get(parameter.type, "x")) for parameter in entry.parameters), default=1)
    ways = (
        max(kinds, 2) * 2 + 10 * any(p.mark == "!" for p in entry.parameters)
        if is_long
        else min(max(kinds, len(entry.parameters)), 3)
    )
    answered = 0
    for way in range(ways + 12):
        if way >= ways and answered:
            break
        columns = _columns(entry, chance, way if kinds <= 3 else chance.randrange(1, 100) * bool(way))
        # From PostgreSQL 17, the planner makes `NULL <@ 'empty'` false if the range is a constant.
        query, keys = _query(
            entry,
            _with_constants(sampled, entry, columns, chance.randrange(ROWS), always=way % 2 and entry.name != "<@"),
        )
        routes = (COPY, ORIGIN) if entry.is_sent and (is_long or not way) else (COPY,)
        for route in routes:
            answered += reference.check_each(
                query, list(keys), route, rounds=rounds, errors=4 if is_long else int(not way)
            )
        if entry.kind == "function" and (is_long or entry.folds):
            calls = [
                call_of(entry, [sampled.literal(column, row) for column in columns])
                for row in chance.sample(range(ROWS), 12)
            ]
            good = [call for call in calls if not isinstance(reference.theirs(f"SELECT {call}"), Exception)]
            reference.check(f"SELECT {', '.join([*good, '1'])}", COPY, rounds=rounds)
    assert answered, "no call of it was answered: give its parameters samples that suit it"
