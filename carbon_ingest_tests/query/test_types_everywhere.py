"""A column keeps its origin's type in changes, derived tables, filters and history."""

from decimal import Decimal
from pathlib import Path

import pytest

from carbon_ingest_tests.support.shop import Shop, fails, tuples

TABLES = Path(__file__).parents[1].joinpath("compiler", "tables.sql").read_text()
CONDITIONS = (
    "away > '30 days'",
    "away < '10 days'",
    "(boss, pay) > (1, 2000)",
    "rank >= 'medium'",
    "email = 'bob@x.example'",
    "ip > '10.0.0.9'",
    """doc = '{"a":10}'""",
    "5 <> ALL (scores)",
    "ratio = '0.1'",
    "team = 'red '",
    "share / 3 > 0.4",
)


@pytest.fixture
def people(shop):
    shop.origin(f"CREATE EXTENSION citext; CREATE TYPE level AS ENUM ('low', 'medium', 'high'); {TABLES}")
    shop.sql("CREATE TABLE people AS SELECT * FROM shop.public.people")
    return shop


def rows(shop, query):
    return tuples(shop.client.sql(query).to_arrow())


def test_a_condition_finds_the_same_rows_by_every_way(people):
    people.sql("CREATE TABLE mine AS SELECT * FROM people; CREATE TABLE again AS SELECT * FROM mine WHERE id > 0")
    item = people.client.load("model", "people")
    for condition in CONDITIONS:
        expected = people.origin(f"SELECT id FROM people WHERE {condition} ORDER BY id")
        for table in ("again", "shop.public.people", "shop.public.people JOIN (SELECT id FROM mine) m USING (id)"):
            assert rows(people, f"SELECT id FROM {table} WHERE {condition} ORDER BY id") == expected, (condition, table)
        assert sorted(tuples(item.read(["id"], condition).read_all())) == expected, condition
        assert people.one(f"UPDATE mine SET name = name WHERE {condition}")["updated"] == len(expected), condition
    assert people.one("DELETE FROM mine WHERE away > '31 days' OR (boss, share) > (3, 0.5)")["deleted"] == 0


def test_a_copy_and_a_derived_table_of_one_query_have_the_same_rows(people):
    for name, column in (("copy", "id"), ("derived", "id AS k")):
        people.sql(f"CREATE TABLE {name} AS SELECT {column} FROM shop.public.people WHERE rank >= 'medium'")
        assert rows(people, f"SELECT * FROM {name} ORDER BY 1") == [(1,), (3,), (4,)]


def test_computed_columns_keep_their_types(people):
    people.sql("""CREATE TABLE totals AS SELECT team, max(rank) AS top, sum(away) AS away, sum(pay) AS pay, avg(pay) AS mean,
        jsonb_agg(id ORDER BY id) AS ids, (min(id) * 5)::numeric(60, 5) AS wide FROM people WHERE team IS NOT NULL GROUP BY team""")
    assert [row["origin_type"] for row in people.sql("DESCRIBE totals")] == [
        *("character(6)", "level", "interval", "numeric", "numeric", "jsonb", "numeric")
    ]
    query = "SELECT max(top), max(away)::text, max(wide)::text, bool_or(ids = '[1,2]'), min(pay)::text FROM totals"
    assert rows(people, query) == [("high", "1 mon 9 days", "15.00000", True, "1999.99")]
    assert people.one("REFRESH TABLE totals")["status"] == "unchanged"


def test_assignments_are_postgresqls(people):
    people.sql("CREATE TABLE mine AS SELECT * FROM people")
    for statement in (
        "UPDATE {} SET pay = pay / 3, share = share * 1.5, team = 'x', away = away + '1 hour', rank = 'low' WHERE id < 4",
        "UPDATE {} SET (boss, name) = (2.5, id), doc = doc || '{{\"z\":1.0}}', tags = DEFAULT, born = seen, scores = scores || 1",
        "MERGE INTO {} m USING (VALUES (1), (9)) s (id) ON m.id = s.id WHEN MATCHED THEN UPDATE SET email = 'New@x', away = '1-2'"
        " WHEN NOT MATCHED THEN INSERT (id, pay, ip, rank) VALUES (id, 1.005, '::ffff:1.2.3.4', 'high')",
    ):
        people.sql(statement.format("mine"))
        people.origin(statement.format("people"))
        ours, theirs = (rows(people, f"SELECT * FROM {table} ORDER BY id") for table in ("mine", "shop.public.people"))
        assert str(ours) == str(theirs)
    for assignment, words in {
        "team = 'too long'": "too long for character(6)",
        "rank = 'top'": "enum level",
        "pay = 1e9": "numeric field overflow",
        "share = 1e-30": "does not fit",
        "boss = name": "boss is integer, and is given text",
        "nmae = ''": "Did you mean name",
    }.items():
        with fails(words):
            people.sql(f"UPDATE mine SET {assignment}")


def test_an_enums_order_follows_the_origin(people):
    people.origin("ALTER TYPE level ADD VALUE 'fair' BEFORE 'medium'")
    people.origin("UPDATE people SET rank = 'fair' WHERE id = 5")
    at_origin = people.client.load("model", "people", freshness="strict")
    assert sorted(tuples(at_origin.read(["id"], "rank < 'medium'").read_all())) == [(2,), (5,)]
    people.sql("REFRESH TABLE people")
    assert rows(people, "SELECT DISTINCT rank FROM people ORDER BY 1") == [("low",), ("fair",), ("medium",), ("high",)]


def test_an_earlier_snapshot_keeps_its_types_or_says_that_it_cannot(people):
    first = people.one("DESCRIBE HISTORY people")["snapshot_id"]
    people.origin("ALTER TABLE people RENAME away TO leave; ALTER TABLE people DROP rank")
    people.sql("REFRESH TABLE people")
    earlier = f"SELECT id FROM people FOR VERSION AS OF {first} WHERE"
    assert rows(people, f"{earlier} away < '5 days'") == [(4,)] and rows(people, f"{earlier} rank::text = 'low'") == [
        (2,)
    ]
    with fails("dropped or changed", "to text"):
        people.sql(f"{earlier} rank > 'low'")


def test_text_is_ordered_by_code_point_in_any_encoding(server, home, new_database):
    with Shop(server, new_database("ENCODING 'WIN1252' TEMPLATE template0"), home) as shop:
        shop.origin("CREATE TABLE t AS SELECT unnest(ARRAY['a', 'é', 'ÿ', '€', 'œ']) AS s")
        shop.sql("CREATE TABLE t AS SELECT * FROM shop.public.t")
        for table in ("t", "shop.public.t"):
            assert rows(shop, f"SELECT s FROM {table} WHERE s > 'é' ORDER BY s") == [("ÿ",), ("œ",), ("€",)]
            assert rows(shop, f"SELECT max(s), sum(octet_length(s)), bool_or(s = '日') FROM {table}") == [
                ("€", 10, False)
            ]
        assert "WHERE" in str(shop.sql("EXPLAIN SELECT upper(s) FROM shop.public.t WHERE s = 'a'"))


def test_a_numeric_that_outgrows_its_decimal_late_is_never_rounded(shop):
    """The last quotient needs more places than the type that the earlier rows were sent in."""
    query = "SELECT 1 / (CASE WHEN i < 200000 THEN 3.0 ELSE 3e15 END) AS q FROM generate_series(1, 200000) i"
    shop.sql(f"CREATE TABLE quotients AS {query}")
    (smallest,) = rows(shop, "SELECT min(q) FROM quotients")[0]
    assert abs(smallest * Decimal("3e15") - 1) < Decimal("1e-15")


def test_a_rows_value_is_withheld_from_one_who_may_not_read_it(people):
    people.sql("""CREATE TABLE numbers AS SELECT name::int FROM people WHERE id > 5;
        CREATE USER operator; GRANT USE SCHEMA ON SCHEMA default TO operator; GRANT MODIFY ON TABLE numbers TO operator""")
    people.origin("INSERT INTO people (id, name) VALUES (6, 'hidden')")
    people.sql("REFRESH TABLE people")
    with fails("invalid input for type integer", "hidden"):
        people.sql("REFRESH TABLE numbers")
    with fails("invalid input for type integer") as caught:
        people.sql("REFRESH TABLE numbers", acting_as="operator")
    assert "hidden" not in str(caught.value)


def test_an_origins_own_functions_and_collations_change_nothing(people):
    people.origin("""CREATE FUNCTION array_position(text[], text) RETURNS int LANGUAGE sql AS 'SELECT 42';
        CREATE FUNCTION never(text[], text[]) RETURNS bool LANGUAGE sql AS 'SELECT false';
        CREATE OPERATOR < (FUNCTION = never, LEFTARG = text[], RIGHTARG = text[]);
        CREATE TABLE words (a text COLLATE "POSIX", b text COLLATE "en-x-icu"); INSERT INTO words VALUES ('x', 'x')""")
    assert rows(people, "SELECT count(*) FROM shop.public.people WHERE rank > 'low'") == [(3,)]
    assert rows(people, "SELECT count(*) FROM shop.public.people WHERE tags < '{b}'") == [(3,)]
    assert rows(people, "SELECT a || b FROM shop.public.words WHERE a = b GROUP BY 1") == [("xx",)]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("SELECT 1 FROM people, (SELECT 1) x FOR VERSION AS OF 1", "follow the name of a table"),
        ("SELECT 1 FROM people WHERE id > 1 FOR VERSION AS OF 1", "follow the name of a table"),
        ("SELECT to_json(p.* EXCEPT (id)) FROM people p", "EXCEPT inside an expression"),
        (f"SELECT {'(' * 20}(id > 1){' BETWEEN false AND true)' * 20} FROM people", "nests too deeply"),
        (f"SELECT id{' + 1' * 100_000} FROM people", "nests too deeply"),
    ],
    ids=lambda value: value[:40],
)
def test_what_postgresql_has_no_opinion_on_is_refused(people, query, words):
    with fails(words):
        people.sql(query)


def test_a_condition_guards_the_cast_after_it(people):
    """PostgreSQL does not promise this, and whether it holds there depends on the plan."""
    joined = "(VALUES ('1'), ('x')) t (note) LEFT JOIN people ON note ~ '^[0-9]+$' AND id = note::int"
    assert rows(people, f"SELECT note, id FROM {joined} ORDER BY 1") == [("1", 1), ("x", None)]
