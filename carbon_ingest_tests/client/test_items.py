"""The contract for consumers: load, read, pages, freshness, routes and write."""

import random
from contextlib import contextmanager
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import duckdb
import httpx
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pydantic import ValidationError

import carbon_ingest as carbon
from carbon_ingest.lake import file_plan
from carbon_ingest_tests.support.processes import carbon_serve
from carbon_ingest_tests.support.shop import bag, fails, tuples

load = carbon.load_item_for_consumption
READER = "CREATE USER analyst; GRANT USE SCHEMA ON SCHEMA default TO analyst; GRANT SELECT ON TABLE orders TO analyst"


@contextmanager
def served(shop, monkeypatch, principal="admin"):
    token = shop.client.create_token(principal)
    with carbon_serve() as url, monkeypatch.context() as patch:
        for name, value in {"URL": url, "TOKEN": token, "HOME": shop.home / "none"}.items():
            patch.setenv(f"CARBON_{name}", str(value))
        yield url, {"Authorization": f"Bearer {token}"}


@pytest.fixture(params=["home", "server"])
def anywhere(request, shop, monkeypatch):
    if request.param == "home":
        yield shop
    else:
        with served(shop, monkeypatch):
            yield shop


def scatter(shop, monkeypatch):
    """Several files, some with position deletes."""
    monkeypatch.setattr(file_plan, "CHEAP_ROWS", 0)
    monkeypatch.setattr(file_plan, "_TIERS", ())
    shop.origin("UPDATE orders SET amount = 0 WHERE id % 97 = 0; DELETE FROM orders WHERE id % 89 = 0")
    shop.refresh()


def test_one_call_gives_a_resolved_and_pinned_item(anywhere):
    shop = anywhere
    shop.orders(250, "")
    item = load("my_model", "orders", workspace="default")
    described = item.descriptor
    assert described.model_dump(mode="json") == shop.one("DESCRIBE DETAIL orders")["descriptor"]
    assert [each.name for each in described.schema.columns if each.is_primary_key] == ["id"]
    assert (described.pointer.namespace, described.freshness.caught_up) == ("default__default", None)
    with pytest.raises(ValidationError):
        described.identity.snapshot_id = 1
    before = bag(shop.origin("SELECT * FROM orders"))
    shop.origin("DELETE FROM orders WHERE id > 100; ALTER TABLE orders DROP note")
    shop.sql("REFRESH TABLE orders; ALTER TABLE orders RENAME TO sales")
    assert bag(tuples(pa.table(item.read()))) == before
    assert tuples(item.read(["day", "id"], "id IN (7, 200) AND note IS NULL").read_all()) == shop.origin(
        "SELECT day, id FROM orders WHERE id = 7"
    )
    assert pl.DataFrame(item.read(["id"]))["id"].sum() == item.read().read_pandas()["id"].sum() == 250 * 251 // 2
    assert duckdb.from_arrow(item.read()).aggregate("count(note)").fetchall() == [(215,)]
    assert any(each["action"] == "READ" and "for my_model" in each["reason"] for each in shop.sql("SHOW AUDIT"))
    for words, arguments in {
        "no column nope": (["nope"],),
        "twice": (["id", "id"],),
        "one SQL condition": (None, "id IN (SELECT id FROM sales)"),
        "own columns": (None, "true; DROP TABLE sales"),
        "A filter": (None, "true LIMIT 1"),
    }.items():
        with fails(words):
            item.read(*arguments)
    shop.sql("DROP TABLE sales; CREATE TABLE orders AS SELECT 1 AS id")
    with fails("dropped"):
        item.read()


def test_each_read_is_authorised_again(shop):
    shop.orders(3, "")
    shop.sql(READER + "; CREATE WORKSPACE other")
    with shop.connect(acting_as="analyst") as analyst:
        item = analyst.load("report", "orders")
        with fails("CREATE TABLE", status=3):
            item.write("mine", item.read())
        shop.sql("REVOKE SELECT ON TABLE orders FROM analyst")
        for refused in (item.read, lambda: item.page(1), lambda: analyst.load("report", "orders")):
            with fails("lacks SELECT", status=3):
                refused()
    with shop.connect(workspace="other") as other, fails("another workspace"):
        other.run(item._request(None, None, False, False))


def test_row_index_and_row_id(shop, fanout, monkeypatch):
    shop.orders(3000, "")
    ids = dict(tuples(load("c", "orders").read(["id"], row_id=True).read_all()))
    scatter(shop, monkeypatch)
    assert shop.sql("DESCRIBE HISTORY orders")[0]["delete_files"] > 1
    item = load("c", "orders")
    numbered = item.read(["id"], row_index=True, row_id=True).read_all()
    assert numbered["__row_index"].to_pylist() == list(range(len(numbered))) and len(set(ids.values())) == 3000
    assert all(ids[key] == row_id for key, _, row_id in tuples(numbered))
    few = item.read(["id", "__row_index", "__row_id"], "id > 2900").read_all()
    assert tuples(few) == [row for row in tuples(numbered) if row[0] > 2900]
    assert item.read().schema.names == ["id", "amount", "note", "day"]
    item.write("again", few)
    again = load("c", "again")
    assert again.read().read_all() == few and again.read(row_index=True).read_all()["__row_index"][0].as_py() == 0


def test_row_ids_tell_keys_apart_and_survive_a_wider_type(shop):
    shop.origin(r"""CREATE TABLE t (a text, b text, n numeric, PRIMARY KEY (a, b, n)); CREATE TABLE bare AS SELECT 1 AS i;
        INSERT INTO t VALUES ('x|', 'y', 10), ('x', '|y', 10), ('x\', '|y', 10), ('x', '|y', 1.5); INSERT INTO bare VALUES (1)""")
    shop.sql("CREATE SCHEMA raw AS COPY OF shop.public")
    before = set(load("c", "raw.t").read(["__row_id"]).read_all().column(0).to_pylist())
    shop.origin("INSERT INTO t VALUES ('', '', 1e25)")
    shop.sql("REFRESH SCHEMA raw")
    assert len(before) == 4 and before < set(load("c", "raw.t").read(["__row_id"]).read_all().column(0).to_pylist())
    bare = load("c", "raw.bare")
    assert not bare.descriptor.identity.has_identity
    assert len(set(bare.read(row_id=True).read_all()["__row_id"].to_pylist())) == 2


def test_pages_give_every_row_once(anywhere, monkeypatch):
    shop = anywhere
    shop.configure(fanout_min_rows=1)
    shop.orders(1000, "")
    scatter(shop, monkeypatch)
    item, chance = load("c", "orders"), random.Random(8)
    for size, condition in ((chance.randint(90, 300), None), (989, None), (chance.randint(20, 60), "id % 7 = 0")):
        pages = list(item.pages(size, columns=["id"], filter=condition))
        assert {len(each) for each in pages[:-1]} <= {size} and len(pages[-1])
        assert tuples(pa.concat_tables(pages)) == tuples(item.read(["id"], condition).read_all())
    first, rest = item.page(500), item.read().read_all().slice(500)
    shop.origin("DELETE FROM orders WHERE id % 2 = 0; ALTER TABLE orders ADD more int")
    shop.sql("REFRESH TABLE orders")
    assert load("c", "orders").page(500, first.after) == (rest, None)
    with fails("previous page"):
        item.page(5, "nonsense")
    with fails("1 to 1,000,000"):
        item.page(0)


CHANGES = [
    "UPDATE orders SET amount = 1 WHERE id = 9",
    "DELETE FROM orders WHERE id = 9",
    "UPDATE orders SET id = 0 WHERE id = 9",
    "TRUNCATE orders",
]


@pytest.mark.parametrize("change", CHANGES)
def test_strict_goes_to_the_origin_only_when_the_copy_is_behind(shop, change):
    shop.orders(50, "")
    shop.sql(READER)
    assert load("c", "orders", freshness="strict").descriptor.freshness.route == "lake"
    shop.origin(change)
    stale, fresh = load("c", "orders"), load("c", "orders", freshness="strict")
    assert (fresh.descriptor.freshness.caught_up, fresh.descriptor.freshness.route) == (False, "origin")
    assert fresh.read().schema == stale.read().schema
    assert (
        bag(tuples(fresh.read().read_all())) == bag(shop.origin("TABLE orders")) != bag(tuples(stale.read().read_all()))
    )
    with shop.connect(acting_as="analyst") as analyst:
        with fails("differs from its origin", "lacks USE CONNECTION", status=3):
            analyst.load("c", "orders", freshness="strict")
        shop.refresh()
        assert analyst.load("c", "orders", freshness="strict").descriptor.freshness.caught_up


def test_strict_is_not_misled_by_writes_that_change_nothing(shop, server):
    shop.origin("CREATE TABLE other (i int)")
    with server.connect(shop.database) as old:
        old.execute("BEGIN; INSERT INTO other VALUES (1)")
        shop.orders(50, "")
        shop.origin("UPDATE orders SET amount = amount")
        assert load("c", "orders", freshness="strict").descriptor.freshness.caught_up
    shop.sql("DROP CONNECTION shop")
    with fails("dropped"):
        load("c", "orders", freshness="strict")
    assert len(load("c", "orders").read().read_all()) == 50


def test_the_origin_gives_the_copys_rows_columns_and_types(shop):
    shop.origin("""CREATE TABLE t (id uuid, part char(3), n numeric, day date, tags int[], card text, small int2,
                        PRIMARY KEY (part, id));
        INSERT INTO t SELECT md5(i::text)::uuid, i % 3, i / 7.0, CASE WHEN i = 4 THEN 'infinity' ELSE date '2024-01-01' + i END,
                             ARRAY[i, NULL], 'secret', i FROM generate_series(1, 30) i""")
    shop.sql("""CREATE TABLE t WITH (on_unrepresentable 'null', small.type 'string')
        AS SELECT * EXCEPT (card) FROM shop.public.t WHERE small <= 20""")
    held, query = (
        load("c", "t").read(row_id=True).read_all(),
        "SELECT count(*) AS n FROM t WHERE day IS NULL OR small = '7'",
    )
    shop.sql("ALTER TABLE t SET READ ROUTE ORIGIN")
    item = load("c", "t")
    for rows in (item.read(row_id=True).read_all(), pa.concat_tables(item.pages(7, row_id=True))):
        assert rows.schema == held.schema and bag(tuples(rows)) == bag(tuples(held))
    assert sorted(item.read(["__row_index"]).read_all().column(0).to_pylist()) == list(range(20))
    assert shop.one(query)["n"] == 2
    shop.origin("ALTER TABLE t RENAME tags TO old; ALTER TABLE t ADD tags int[]")
    with fails("tags has changed", "REFRESH"):
        item.read()


def test_the_read_route(shop):
    snapshot_id = shop.orders(20, "")["snapshot_id"]
    shop.sql(READER + "; ALTER TABLE orders SET READ ROUTE ORIGIN")
    shop.origin("DELETE FROM orders WHERE id > 5")
    assert shop.one("SELECT count(*) FROM orders")["count"] == 5
    assert shop.one(f"SELECT count(*) FROM orders FOR VERSION AS OF {snapshot_id}")["count"] == 20
    with fails("read at its origin", "USE CONNECTION", status=3):
        shop.sql("SELECT * FROM orders", acting_as="analyst")
    with fails("differs"):
        shop.sql("VERIFY TABLE orders")
    with fails("does not pass VERIFY"):
        shop.sql("ALTER TABLE orders SET READ ROUTE LAKE")
    assert shop.one("DESCRIBE DETAIL orders")["route"] == "origin"
    shop.sql("REFRESH TABLE orders; ALTER TABLE orders SET READ ROUTE LAKE")
    assert len(shop.sql("SELECT * FROM orders", acting_as="analyst")) == 5


def test_write_makes_and_replaces_a_derived_item(anywhere):
    shop = anywhere
    snapshot_id = shop.orders(20, "")["snapshot_id"]
    shop.sql("CREATE TABLE rates AS SELECT 2 AS rate")
    item = load("scorer", "orders")
    frame = item.read(["id", "amount"]).read_pandas()
    made = item.write("scores", frame[frame.id % 3 > 0], also=["rates"])
    assert made.schema.primary_key == ("id",) and made.governance.service == "python"
    assert [(each.name, each.read_by) for each in made.governance.provenance] == [
        ("main.default.orders", None),
        ("shop.public.orders", item.descriptor.id),
        ("main.default.rates", None),
    ]
    assert made.governance.provenance[0].snapshot_id == snapshot_id
    shop.assert_equal("scores", "SELECT id, amount FROM orders WHERE id % 3 > 0")
    assert item.write("scores", frame[frame.id % 3 > 0]).identity == made.identity
    again = item.write("scores", pl.DataFrame({"id": [1, 1], "label": ["a", None]}))
    assert not again.identity.has_identity and shop.sql("SELECT * FROM scores")[1] == {"id": 1, "label": None}
    assert len(shop.sql(f"SELECT amount FROM scores FOR VERSION AS OF {made.identity.snapshot_id}")) == 14
    assert item.write("keyed", duckdb.connect().sql("SELECT 1 AS k"), key="k").schema.primary_key == ("k",)
    for name in ("orders", "rates"):
        with fails("replaces only what it wrote"):
            item.write(name, frame)


def test_a_failed_write_is_loud_and_leaves_nothing(anywhere):
    shop = anywhere
    shop.orders(5, "")
    item, good = load("c", "orders"), pa.table({"id": [1, 1]})
    item.write("kept", good)
    files = shop.parquet_files()

    def breaking():
        yield from good.to_batches()
        raise ZeroDivisionError("the model broke")

    for name in ("kept", "new"):
        with pytest.raises(ZeroDivisionError):
            item.write(name, pa.RecordBatchReader.from_batches(good.schema, breaking()))
        with fails("repeats"):
            item.write(name, good, key=["id"])
        with fails("cannot be stored exactly"):
            item.write(name, pa.table({"at": pa.array([1], pa.timestamp("ns"))}))
        with fails("cannot be stored exactly"):
            item.write(name, pa.table({"n": pa.array([1000], pa.decimal128(4, 0)).view(pa.decimal128(3, 0))}))
        with fails("cannot hold"):
            item.write(name, pa.table({"point": [{"x": 1}]}))
        with fails("cannot be written"):
            item.write(name, [1, 2])
    assert shop.names("SHOW TABLES") == ["kept", "orders"] and shop.parquet_files() == files
    assert shop.arrow("kept").to_pydict() == good.to_pydict()


def test_written_values_arrive_exactly(shop):
    shop.orders(1, "")
    noon = datetime(2030, 1, 31, 12, tzinfo=UTC)
    given = {
        "big": pa.array([2**64 - 1], pa.uint64()),
        "tiny": pa.array([-8], pa.int8()),
        "word": pa.array(["é"]).dictionary_encode(),
        "view": pa.array(["v"], pa.string_view()),
        "at": pa.array([noon], pa.timestamp("ns", "Europe/Madrid")),
        "vector": pa.array([[0.5, None]], pa.list_(pa.float32(), 2)),
        "price": pa.array([Decimal("1.10")], pa.decimal256(5, 2)),
        "id": pa.array([UUID(int=7).bytes], pa.uuid()),
        "nothing": pa.nulls(1),
    }
    item = load("c", "orders")
    item.write("t", pa.table(given))
    assert load("c", "t").read().read_all().to_pylist() == pa.table(given).to_pylist()
    item.write("frame", pd.DataFrame({"kind": pd.Categorical(["a", None])}))
    assert shop.sql("SELECT * FROM frame") == [{"kind": "a"}, {"kind": None}]


def test_consumers_over_plain_http(shop, monkeypatch):
    shop.orders(3, "")
    with served(shop, monkeypatch) as (url, headers), httpx.Client(base_url=url, headers=headers) as http:
        described = load("c", "orders").descriptor
        pin = {"item_id": described.id, "snapshot_id": described.identity.snapshot_id}
        arguments = {"consumer": "c", "pin": pin, "columns": ["id"], "page_size": 2}
        first = http.post("/v1/commands/ReadItem", json={"arguments": arguments}).json()
        last = http.post("/v1/commands/ReadItem", json={"arguments": arguments | {"after": first["after"]}}).json()
        assert (first["rows"], last["rows"], last["after"]) == ([{"id": 1}, {"id": 2}], [{"id": 3}], None)
        rows, sink = pa.table({"i": [1]}), pa.BufferOutputStream()
        call = {"carbon": '{"arguments": {"consumer": "c", "item": "sent"}}'}
        with pa.ipc.new_stream(sink, rows.schema.with_metadata(call)) as stream:
            stream.write_table(rows)
        whole = sink.getvalue().to_pybytes()
        assert [http.post("/v1/items", content=body).status_code for body in (b"", whole[:-8], whole)] == [
            400,
            400,
            200,
        ]
        assert httpx.post(f"{url}/v1/items", content=whole).status_code == 401
    assert shop.sql("SELECT * FROM sent") == [{"i": 1}]
