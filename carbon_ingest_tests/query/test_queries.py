"""SELECT over origins, foreign databases and the warehouse, and the warehouse's own writes."""

import os
import subprocess
import sys
from decimal import Decimal

import pytest

from carbon_ingest_tests.support import tpch
from carbon_ingest_tests.support.proxy import Proxy
from carbon_ingest_tests.support.shop import CARBON, bag, fails, tuples

SAMPLE = """CREATE TYPE size AS ENUM ('small', 'large');
    CREATE TABLE s (id int, big bigint, n numeric(8, 2), f real, word text COLLATE "en-x-icu", code char(4), size size,
                    u uuid, day date, at timestamptz, tags text[]);
    INSERT INTO s VALUES (7, 7, 1.5, 0.1, 'a', 'x', 'small', md5('1')::uuid, '2024-02-29', '2024-01-01 23:30Z', '{a,NULL}'),
        (-7, 2, 2.25, 'NaN', 'B', 'x y', 'large', NULL, '2023-01-31', NULL, '{}'),
        (NULL, 2, NULL, 2, 'a_c', NULL, NULL, NULL, NULL, NULL, NULL)"""


def rows(shop, query, **options):
    return (
        [tuple(row.values()) for row in shop.sql(query, **options)]
        if options
        else tuples(shop.client.sql(query).to_arrow())
    )


def plan(shop, query):
    return "\n".join(row["plan"] for row in shop.sql(f"EXPLAIN {query}"))


@pytest.mark.slow
def test_tpch_gives_postgresqls_own_answers(shop, tmp_path):
    tpch.load(shop.db, tmp_path, 0.02)
    shop.sql("CREATE SCHEMA raw AS COPY OF shop.public")
    assert len(tpch.QUERIES) == 22
    for number, query in enumerate(tpch.QUERIES, 1):
        expected = shop.origin(query.format(t=""))
        assert "whole at the origin" in plan(shop, query.format(t="shop.public.")), number
        for prefix in ("raw.", "shop.public."):
            assert rows(shop, query.format(t=prefix)) == expected != [], (number, prefix)


def test_a_federated_query_writes_nothing_and_moves_only_its_rows(shop):
    shop.orders(50000)
    shop.sql("CREATE TABLE few AS SELECT id FROM shop.public.orders WHERE id < 4")

    def stored():
        return {
            path: path.read_bytes()
            for path in (shop.home / "catalog.db", *(shop.home / "warehouse").rglob("*.*"))
            if path.is_file()
        }

    before = stored()
    with Proxy(shop.server.port) as proxy:
        shop.add_connection("counted", port=proxy.port)
        for query, count in {
            "SELECT * FROM counted.public.orders WHERE id BETWEEN 5 AND 9": 5,
            "SELECT day, sum(amount) FROM counted.public.orders WHERE day < '2024-01-03' GROUP BY 1": 2,
            "SELECT md5(note) FROM counted.public.orders LIMIT 3": 3,
            "SELECT o.note FROM few JOIN counted.public.orders o USING (id) WHERE o.id < 10": 3,
        }.items():
            proxy.received = 0
            assert len(shop.sql(query)) == count and proxy.received < 20_000
        assert len(shop.sql("SELECT * FROM counted.public.orders")) == 50000 and proxy.received > 3e6
    assert stored() == before


def test_bare_numerics_get_the_type_that_a_copy_would(shop):
    shop.origin("CREATE TABLE t AS SELECT 1e-25 AS n, 'infinity'::date AS d")
    assert rows(shop, "SELECT n FROM shop.public.t") == [(Decimal("1e-25"),)]
    with fails("column d", "infinity"):
        shop.sql("SELECT d FROM shop.public.t")


def test_one_foreign_table_and_nothing_else(either_shop):
    shop = either_shop
    shop.orders(20)
    shop.origin("""CREATE TABLE secrets AS SELECT 'hidden' AS word; CREATE TYPE leaky AS ENUM ('hidden');
        CREATE FUNCTION peek(orders) RETURNS text LANGUAGE sql AS 'SELECT word FROM secrets'""")
    shop.sql("""CREATE USER analyst; CREATE USER keeper; CREATE FOREIGN DATABASE d USING CONNECTION shop;
        GRANT SELECT ON TABLE d.public.orders TO analyst; GRANT USE SCHEMA, CREATE TABLE ON SCHEMA default TO analyst""")
    analyst = {"acting_as": "analyst"}
    assert [
        shop.names(each, **analyst)
        for each in ("SHOW FOREIGN DATABASES", "SHOW SCHEMAS IN d", "SHOW TABLES IN d.public")
    ] == [["d"], ["public"], ["orders"]]
    assert len(shop.sql("DESCRIBE d.public.orders", **analyst)) == 4
    assert rows(shop, "SELECT count(*) FROM d.public.orders", **analyst) == [(20,)]
    assert shop.one("CREATE TABLE mine AS SELECT * FROM d.public.orders WHERE id <= 5", **analyst)["rows_read"] == 5
    for condition in (
        "EXISTS (SELECT FROM d.public.secrets)", "EXISTS (SELECT FROM public.secrets)", "EXISTS (SELECT FROM secrets)",
        "EXISTS (SELECT FROM shop.public.secrets)", "EXISTS (SELECT FROM d.pg_catalog.pg_authid)",
        "EXISTS (WITH secrets AS (SELECT * FROM secrets) SELECT FROM secrets)", "peek(orders) = 'hidden'", "orders.peek = 'hidden'",
        "'hidden'::leaky IS NOT NULL", "'secrets'::regclass IS NOT NULL", "query_to_xml('TABLE secrets', true, true, '') IS NOT NULL",
        "current_setting('port') <> ''",
    ):  # fmt: skip
        for statement in ("SELECT id", "CREATE TABLE leak AS SELECT id", "ALTER TABLE mine SET QUERY SELECT id"):
            with fails():
                shop.sql(f"{statement} FROM d.public.orders WHERE {condition}", **analyst)
    shop.origin("DROP TABLE secrets; CREATE TABLE later (i int); DELETE FROM orders WHERE id = 1")
    assert shop.one("REFRESH FOREIGN DATABASE d") == {"name": "d", "added": 1, "removed": 1}
    assert shop.one("REFRESH TABLE mine", **analyst)["status"] == "refreshed"
    shop.sql("ALTER FOREIGN DATABASE d OWNER TO keeper")
    for statement in ("SELECT id FROM d.public.orders", "REFRESH TABLE mine"):
        with fails("keeper lacks USE CONNECTION", status=3):
            shop.sql(statement, **analyst)
    with fails("already exists"):
        shop.add_connection("d")
    shop.sql("DROP FOREIGN DATABASE d")
    with fails("is gone"):
        shop.sql("REFRESH TABLE mine")


def test_users_sql_reaches_no_file_or_setting(shop, tmp_path):
    file = tmp_path / "data.csv"
    file.write_text("a\n1\n")
    for source in (
        f"read_csv('{file}')",
        f'"{file}"',
        f"'{file}'",
        "duckdb_settings()",
        "duckdb_tables",
        "information_schema.tables",
        "query('SELECT 1')",
    ):
        with fails():
            shop.sql(f"SELECT * FROM {source}")
    with fails("current_setting", "not supported"):
        shop.sql("SELECT current_setting('temp_directory')")
    assert rows(shop, "SELECT sum(i) FROM generate_series(1, 4) AS g (i)") == [(10,)]


def test_pruning_and_time_travel(shop, fanout):
    first = shop.orders(4000, "PARTITIONED BY (month(day))")["snapshot_id"]
    moment = shop.one("DESCRIBE HISTORY orders")["committed_at"].isoformat()
    query = "SELECT count(*) FROM orders WHERE day BETWEEN '2024-02-01' AND date '2024-02-29' AND id > 0.5"
    assert "1 of 14 files" in plan(shop, query) and rows(shop, query) == shop.origin(query)
    shop.origin("DELETE FROM orders WHERE id > 1; ALTER TABLE orders DROP note")
    shop.refresh()
    for clause in (f"FOR VERSION AS OF {first}", f"FOR TIMESTAMP AS OF '{moment}'"):
        assert rows(shop, f"SELECT count(*), count(note) > 0 FROM orders {clause}") == [(4000, True)]
    with fails("no snapshot"):
        shop.sql("SELECT * FROM orders FOR TIMESTAMP AS OF '2001-01-01'")


def test_only_a_connections_existence_tells_a_copy_from_the_warehouses_own(shop):
    shop.orders(5, "")
    statement = "CREATE TABLE {} AS SELECT * FROM {}.orders"
    assert shop.one(statement.format("a", "shop.public"))["status"] == "copied"
    assert shop.one(statement.format("b", "main.default"))["status"] == "created"
    shop.sql("CREATE SCHEMA shop; CREATE TABLE shop.orders LIKE orders")
    assert shop.one(statement.format("c", "shop"))["rows_read"] == 0
    assert shop.sql("DESCRIBE shop.orders")[0]["nullable"] is False
    assert [row["table"] for row in shop.sql("SHOW COPIES")] == ["main.default.a", "main.default.orders"]
    assert [each["name"] for each in shop.one("DESCRIBE DETAIL b")["descriptor"]["governance"]["provenance"]] == [
        "main.default.orders",
        "shop.public.orders",
    ]
    with fails("division by zero"):
        shop.sql("CREATE TABLE d AS SELECT 1 / (id - 3) AS x FROM orders")
    with fails("is a copy", "CREATE TABLE mine"):
        shop.sql("DELETE FROM orders")
    assert "d" not in shop.names("SHOW TABLES")


@pytest.mark.parametrize("partitions", ["", "PARTITIONED BY (bucket(3, id))"])
def test_merge_update_and_delete_do_as_postgresqls(shop, partitions):
    shop.orders(300)
    shop.origin("CREATE TABLE t AS TABLE orders")
    shop.sql(f"CREATE TABLE t {partitions} AS SELECT * FROM shop.public.t ORDER BY id")
    for statement in (
        "UPDATE t SET amount = amount / 2 + id, note = NULL WHERE id % 8 = 0",
        "DELETE FROM t WHERE id > 290 OR note LIKE 'note 1_.%'",
        "DELETE FROM t USING {o} o WHERE t.id = o.id / 100",
        "UPDATE t AS x SET day = o.day + 1 FROM {o} o WHERE o.id = x.id + 1 AND o.id < 50",
        """MERGE INTO t USING (SELECT id + 5 AS id, amount FROM {o}) s ON t.id = s.id
           WHEN MATCHED AND s.id < 30 THEN DELETE WHEN MATCHED AND s.id < 60 THEN DO NOTHING
           WHEN MATCHED THEN UPDATE SET amount = t.amount + s.amount
           WHEN NOT MATCHED THEN INSERT (id, amount) VALUES (s.id, s.amount)""",
    ):
        result = shop.one(statement.format(o="shop.public.orders"))
        assert (
            result["inserted"] + result["updated"] + result["deleted"]
            == shop.db.execute(statement.format(o="orders")).rowcount
            > 0
        )
        shop.assert_equal("t")
    with fails("matches several rows"):
        shop.sql(
            "MERGE INTO t USING (VALUES (100), (100)) s (id) ON t.id = s.id WHEN MATCHED THEN UPDATE SET note = ''"
        )
    assert shop.one("DELETE FROM t WHERE id < 0")["snapshot_id"] == result["snapshot_id"]
    assert bag(tuples(shop.clickhouse("t"))) == bag(shop.origin("TABLE t"))
    shop.sql("MERGE INTO t USING (VALUES (100)) s (id) ON t.id = s.id WHEN NOT MATCHED BY SOURCE THEN DELETE")
    assert rows(shop, "SELECT id FROM t") == [(100,)]


def test_formats_an_endless_result_and_a_closed_pipe(shop):
    query = "SELECT 1.50 AS d, date '2024-01-31' AS day, '=1' AS t, -1 AS n, NULL AS z, '' AS e, ARRAY[1, 2] AS a"
    assert (
        subprocess.check_output([CARBON, "sql", "--format", "csv", query], text=True).splitlines()[1]
        == """1.50,2024-01-31,'=1,-1,,"","[1, 2]\""""
    )
    assert '"d": "1.50", "day": "2024-01-31"' in subprocess.check_output(
        [CARBON, "sql", "--format", "json", query], text=True
    )
    endless = "SELECT i FROM generate_series(1, 100000000000) AS g (i)"
    with subprocess.Popen(
        [CARBON, "sql", "--format", "csv", endless], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert process.stdout.readline() == b"i\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_what_would_be_silently_wrong_is_right_or_refused(shop):
    shop.origin(f"{SAMPLE}; CREATE TABLE vip AS SELECT -7 AS id")
    shop.sql("CREATE TABLE z AS SELECT * FROM shop.public.s ORDER BY id; CREATE TABLE vip AS SELECT 7 AS id")
    assert shop.sql("SELECT z.id, -vip.id AS id FROM z JOIN vip USING (id) WHERE code = 'x'") == [{"id": 7, "id_2": -7}]
    shop.sql("CREATE TABLE chosen AS SELECT id FROM shop.public.s WHERE id IN (SELECT id FROM vip)")
    shop.sql("MERGE INTO chosen c USING vip v ON c.id <> v.id WHEN NOT MATCHED AND id > 0 THEN INSERT VALUES (id + 1)")
    assert rows(shop, "SELECT id FROM chosen ORDER BY id") == [(7,), (8,)]
    with fails("Syntax error"):
        shop.sql("DELETE FROM z LIMIT 1")


@pytest.mark.slow
def test_a_sort_larger_than_the_memory_limit_spills(shop):
    shop.configure(memory_limit="128MB")
    result = shop.client.sql(
        "SELECT repeat(md5(i::text), 4) AS s FROM generate_series(1, 2000000) i ORDER BY s"
    ).to_reader()
    assert any(path.is_file() for path in (shop.home / "tmp").rglob("*"))
    assert sum(batch.num_rows for batch in result) == 2_000_000


def test_a_short_result_holds_no_lock_at_the_origin(shop):
    shop.orders(5)
    result = shop.client.sql("SELECT id FROM shop.public.orders")
    shop.origin("SET lock_timeout = '5s'; DROP TABLE orders")
    assert len(list(result)) == len(list(result)) == 5


@pytest.mark.slow
def test_batches_are_bounded_in_bytes_however_wide_the_rows_become(shop):
    shop.sql("CREATE TABLE t AS SELECT md5(i::text) AS v FROM generate_series(1, 40000) i")
    script = """import carbon_ingest, re
sizes = [(len(b), b.nbytes) for b in carbon_ingest.connect().sql("SELECT repeat(v, 1800) FROM t").to_reader()]
print(sum(n for n, _ in sizes), max(size for _, size in sizes), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])"""
    environment = os.environ | {"CARBON_MEMORY_LIMIT": "256MB"}
    rows, largest, kilobytes = map(
        int, subprocess.check_output([sys.executable, "-c", script], env=environment).split()
    )
    assert rows == 40000 and largest < 16 << 20 and kilobytes < 600_000
