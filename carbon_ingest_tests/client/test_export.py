"""`carbon export`, and how values are spelled in text."""

import csv
import hashlib
import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from carbon_ingest.batches import text
from carbon_ingest_tests.client.test_items import READER, served
from carbon_ingest_tests.control.test_contracts import ACME
from carbon_ingest_tests.support.shop import carbon, fails

pytestmark = pytest.mark.quick


def test_each_format_with_its_manifest(shop, tmp_path, monkeypatch):
    shop.origin(r"""CREATE TABLE orders (id uuid, "=note" text, n numeric, at timestamptz, tags text[], f float8, raw bytea);
        INSERT INTO orders
        VALUES ('00000000-0000-0000-0000-0000000000ff', '=1+1', -0.00000001, '12000-01-01', '{"a,b",NULL}', '-0', '\x00'),
               (NULL, '', 0, '2030-01-31 12:00:00.5', '{}', 'NaN', NULL)""")
    shop.sql(f"{ACME}; CREATE TABLE orders WITH (contract acme) AS SELECT * FROM shop.public.orders; {READER}")
    denied = carbon("export", "orders", tmp_path / "o.csv", "--purpose", "billing", "--as", "analyst")
    assert denied.returncode == 3 and "GRANT EXPORT" in denied.stderr
    shop.sql("GRANT EXPORT ON TABLE orders TO analyst")
    with served(shop, monkeypatch, "analyst"):
        for name in ("o.csv", "o.JSONL", "o.parquet"):
            assert carbon("export", "orders", tmp_path / name, "--purpose", "billing").returncode == 0
    assert (
        pq.read_table(tmp_path / "o.parquet").select(["id", "n", "raw"])
        == shop.client.load("c", "orders", purpose="billing").read(["id", "n", "raw"]).read_all()
    )
    assert (tmp_path / "o.csv").read_text().splitlines() == [
        "id,'=note,n,at,tags,f,raw",
        "00000000-0000-0000-0000-0000000000ff,'=1+1,-0.00000001,12000-01-01T00:00:00+00:00,"
        r'"[""a,b"", null]",-0.0,\x00',
        ',"",0,2030-01-31T12:00:00.500000+00:00,[],NaN,',
    ]
    first, second = map(json.loads, (tmp_path / "o.JSONL").read_text().splitlines())
    assert (first["=note"], first["tags"], second["id"], second["f"]) == ("=1+1", ["a,b", None], None, "NaN")
    manifest = json.loads((tmp_path / "o.csv.manifest.json").read_text())
    assert (manifest["rows"], manifest["sha256"]) == (2, hashlib.sha256((tmp_path / "o.csv").read_bytes()).hexdigest())
    assert manifest["provenance"] == shop.one("DESCRIBE DETAIL orders")["descriptor"]["governance"]["provenance"]
    shop.sql(f"CREATE CONTRACT onward FROM ODRL '{json.dumps(manifest['odrl'])}' OPTIONS (counterparty 'Us')")
    onward = shop.sql("SHOW CONTRACTS")[1]
    assert onward["purposes"] == ["analytics", "billing"] and (onward["retained_until"] - datetime.now(UTC)).days == 89
    exports = [each for each in shop.sql("SHOW AUDIT") if each["action"] == "EXPORT"]
    assert [each["allowed"] for each in exports] == [True, True, True, False]
    assert "to o.parquet; purpose 'billing'" in exports[0]["reason"]


def test_an_export_that_fails_leaves_the_earlier_one(shop, tmp_path):
    shop.configure(memory_limit="16MB")
    shop.orders(60_000)
    shop.sql(
        "CREATE FOREIGN DATABASE far USING CONNECTION shop; CREATE USER analyst; GRANT SELECT ON FOREIGN DATABASE far TO analyst"
    )
    folder = tmp_path / "out"
    folder.mkdir()
    with shop.connect(acting_as="analyst") as analyst:
        with fails("lacks EXPORT", status=3):
            analyst.export("far.public.orders", folder / "o.csv")
        shop.sql("GRANT EXPORT ON TABLE far.public.orders TO analyst")
        assert next(iter(analyst.export("far.public.orders", folder / "o.csv")))["rows"] == 60_000
    before = {each: each.read_bytes() for each in folder.iterdir()}
    shop.origin("INSERT INTO orders (id, day) VALUES (0, 'infinity')")
    for words, name in {"cannot hold": "o.csv", "its format": "o.xlsx", "does not exist": "no/o.csv"}.items():
        with fails(words):
            shop.client.export("shop.public.orders", folder / name)
    assert {each: each.read_bytes() for each in folder.iterdir()} == before and len(before) == 2


TEXTS = st.none() | st.text() | st.text(' \t\r\n=+-@",;\\a\u00a0\uff1d', max_size=4)
ROWS = st.fixed_dictionaries(
    {
        "text": TEXTS,
        "list": st.none() | st.lists(TEXTS, max_size=2),
        "float": st.none() | st.floats(allow_nan=False, allow_infinity=False),
        "decimal": st.none() | st.decimals(-1, 1, places=12) | st.just(Decimal("1e-12")),
        "day": st.none() | st.dates(),
        "at": st.none() | st.datetimes(),
    }
)
NAMES = ("text", "list", "float", "decimal", "day", "at")
KINDS = (pa.string(), pa.list_(pa.string()), pa.float64(), pa.decimal128(20, 12), pa.date32(), pa.timestamp("us"))


@given(st.lists(ROWS, min_size=2, max_size=6))
def test_json_and_csv_give_every_value_back(rows):
    batch = pa.RecordBatch.from_pylist(rows, pa.schema(zip(NAMES, KINDS, strict=True))).slice(1)
    lines = str(text.json_lines(batch, batch.schema.names), "ascii").splitlines()
    records = csv.reader(io.StringIO(str(text.csv_lines(batch), "utf-8"), newline=""))
    parsers = {"decimal": Decimal, "day": date.fromisoformat, "at": datetime.fromisoformat}
    for row, line, (field, listed, *_) in zip(rows[1:], map(json.loads, lines), records, strict=True):
        assert "E" not in (line["decimal"] or "") and repr(line["float"]) == repr(row["float"])
        assert line | {name: line[name] and parse(line[name]) for name, parse in parsers.items()} == row
        assert field in (row["text"] or "", f"'{row['text']}") and json.loads(listed or "null") == row["list"]
        assert not field.lstrip().startswith(tuple("=+-@\uff1d")) and not field.startswith(("\t", "\r"))


def test_csv_guarding_is_counted_and_can_be_reversed_or_left_out(shop, tmp_path):
    values = ["=1+1", "'=1+1", "''", "'tis", "plain", " -1"]
    shop.db.execute("CREATE TABLE t (v text)")
    shop.db.execute("INSERT INTO t SELECT unnest(%s::text[])", [values])
    shop.copy()

    def exported(*options):
        assert carbon("export", "t", tmp_path / "t.csv", *options).returncode == 0
        with (tmp_path / "t.csv").open() as file:
            read = [row["v"] for row in csv.DictReader(file)]
        return read, json.loads((tmp_path / "t.csv.manifest.json").read_text())["guarded_values"]

    guarded, count = exported()
    assert [value.removeprefix("'") for value in guarded] == values and guarded[0] == "'=1+1" and count == 5
    assert exported("--verbatim") == (values, 0)


def test_a_new_export_is_private_and_a_replaced_one_keeps_its_mode(shop, tmp_path):
    shop.orders(3, "")
    for mode in (None, 0o600, 0o640):
        if mode:
            (tmp_path / "out.csv").chmod(mode)
        shop.client.export("orders", tmp_path / "out.csv")
        modes = [(tmp_path / name).stat().st_mode & 0o777 for name in ("out.csv", "out.csv.manifest.json")]
        assert modes == [mode or 0o600, 0o600]
