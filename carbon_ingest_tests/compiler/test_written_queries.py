"""Queries as people write them: answered.sql and failing.sql."""

from pathlib import Path

import pytest

from carbon_ingest_tests.compiler.reference import COPY, ORIGIN


def _lines(name):
    return [line for line in Path(__file__).with_name(name).read_text().splitlines() if not line.startswith("--")]


@pytest.mark.each_version
@pytest.mark.parametrize("line", _lines("answered.sql"), ids=lambda line: line[:70])
def test_it_has_postgresqls_answer(sampled, line):
    query = line.removeprefix("~")
    if sampled.reference.version < 15:
        # The rule is that of later versions, so here the warehouse is the reference for what this origin is sent.
        here, there = (sampled.reference.ours(query, route) for route in (COPY, ORIGIN))
        assert here.schema == there.schema and (query != line or str(here.to_pylist()) == str(there.to_pylist()))
        return
    for route in (COPY, ORIGIN) if "@" in query else (COPY,):
        assert sampled.reference.check(query, route, rounds=query != line) == "answered", sampled.reference.ours(
            query, route
        )


@pytest.mark.parametrize("line", _lines("failing.sql"), ids=lambda line: line[:70])
def test_the_error_says_what_failed(sampled, line):
    query, words = line.removeprefix("!").split(" => ")
    assert isinstance(sampled.reference.theirs(query), Exception) != line.startswith("!")
    for route in (COPY, ORIGIN):
        error = sampled.reference.ours(query, route)
        assert isinstance(error, Exception) and words in str(error), route
