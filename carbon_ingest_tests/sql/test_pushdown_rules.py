"""Which queries are copies, which SQL each level allows, and what may be sent to an origin."""

import pytest

from carbon_ingest.compiler.query import BoundQuery, Query
from carbon_ingest.compiler.scopes import Table
from carbon_ingest.sql.pushdown import as_copy
from carbon_ingest.sql.trees import ParsedSql
from carbon_ingest_tests.support.shop import fails
from carbon_ingest_tests.support.tables import plan, table

COLUMNS = plan(table("id int4, price numeric(9,2), note text, day date, ratio float4, token uuid")).shape.columns


def predicate(condition):
    return as_copy(ParsedSql.of(f"SELECT * FROM shop.public.t WHERE {condition}")).selection.predicate


def bound(text):
    query = Query(ParsedSql.of(text).tree)
    return BoundQuery(query, [Table(COLUMNS)] * len(query.references))


@pytest.mark.parametrize(
    ("query", "is_copy"),
    [
        ("SELECT * FROM shop.public.t", True),
        ("SELECT * EXCEPT (note) FROM shop.public.t", True),
        ("SELECT a.id, note FROM shop.public.t a WHERE a.id > 1", True),
        ("SELECT * FROM shop.public.t WHERE id IN (SELECT id FROM shop.public.u)", True),
        ("SELECT * FROM shop.public.t WHERE id IN (SELECT id FROM other.public.u)", False),
        ("SELECT * FROM public.t", False),
        ("SELECT id AS key FROM shop.public.t", False),
        ("SELECT id + 1 FROM shop.public.t", False),
        ("SELECT *, id FROM shop.public.t", False),
        ("SELECT DISTINCT id FROM shop.public.t", False),
        ("SELECT * FROM shop.public.t LIMIT 1", False),
        ("SELECT * FROM shop.public.t ORDER BY id", False),
        ("SELECT * FROM shop.public.t a (b)", False),
        ("SELECT * FROM shop.public.t JOIN shop.public.u USING (id)", False),
    ],
)
def test_which_queries_are_copies(query, is_copy):
    assert (as_copy(ParsedSql.of(query)) is not None) == is_copy


@pytest.mark.parametrize(
    ("condition", "facts"),
    [
        ("id > 1 AND lower(note) LIKE 'a%'", {"steady", "confined"}),
        ("day > '2030-01-01'::date", {"steady", "confined"}),
        ("day > current_date", {"reads_clock", "confined"}),
        ("day > 'Yesterday'", {"reads_clock", "confined"}),
        ("day > clock_timestamp()", {"reads_clock"}),
        ("is_active(id)", set()),
        ("id IN (SELECT id FROM u)", set()),
        ("note::regclass IS NULL", set()),
    ],
)
def test_what_is_known_of_a_copys_where(condition, facts):
    found = predicate(condition)
    assert {name for name in ("steady", "reads_clock", "confined") if getattr(found, name)} == facts


@pytest.mark.parametrize(
    "call", ["pg_read_file('a')", "PG_TERMINATE_BACKEND(1)", "set_config('a', 'b', true)", "dblink('a')", "lo_get(1)"]
)
def test_a_copys_where_reaches_nothing_but_rows(call):
    with fails("is not sent to an origin"):
        predicate(f"id IN (SELECT {call})")


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("SELECT getenv('HOME')", "is not supported"),
        ("SELECT current_setting('a')", "is not supported"),
        ("SELECT * FROM read_text('a')", "is not supported"),
        ("SELECT * FROM parquet_scan('a')", "is not supported"),
        ("SELECT $1", "cannot have parameters"),
    ],
)
def test_a_query_reads_only_tables(query, words):
    with fails(words):
        bound(query)


@pytest.mark.parametrize(
    ("query", "runs_at_origin"),
    [
        ("SELECT note, sum(price) FROM t GROUP BY note ORDER BY note LIMIT 3", True),
        ("SELECT a.id FROM t a JOIN t b USING (id) WHERE a.note LIKE 'x%'", True),
        ("SELECT extract(year FROM day), id::bigint, substring(note, 1, 2) FROM t", True),
        ("SELECT upper(note) FROM t", False),
        ("SELECT row_number() OVER () FROM t", False),
        ("SELECT price::text FROM t", False),
        ("SELECT extract(dow FROM day) FROM t", False),
        ("SELECT substring(note, 0, 2) FROM t", True),
        ("SELECT sum(ratio) FROM t", True),
        ("SELECT note ~ 'a' FROM t", False),
        ("SELECT id FROM t WHERE price > 1e3", True),
    ],
)
def test_which_queries_run_whole_at_the_origin(query, runs_at_origin):
    assert bound(query).is_portable() == runs_at_origin


@pytest.mark.parametrize(
    ("query", "sent"),
    [
        ("SELECT upper(note) FROM t WHERE id = 1 LIMIT 3", {"WHERE", "LIMIT"}),
        ("SELECT id FROM t WHERE id = 1 AND upper(note) = 'A' LIMIT 3", {"WHERE"}),
        ("SELECT id FROM t WHERE id = 1 OR upper(note) = 'A' LIMIT 3", set()),
        ("SELECT upper(note) FROM t ORDER BY id LIMIT 3", set()),
        ("SELECT count(*) OVER () FROM t LIMIT 3", set()),
        ("SELECT 1 FROM t a LEFT JOIN t b USING (id) WHERE a.note IS NULL", {"WHERE"}),
        ("SELECT 1 FROM t a RIGHT JOIN t b USING (id) WHERE a.note IS NULL", set()),
        ("SELECT 1 FROM t a, t b WHERE a.id = b.id", set()),
    ],
)
def test_which_clauses_of_its_first_table_are_sent(query, sent):
    text = bound(query).table_sql(0, "source")
    assert {clause for clause in ("WHERE", "LIMIT") if clause in text} == sent
