"""What consumers do with a table: read, page, export, write and query."""

import io
import os
import subprocess
import tarfile
from functools import partial
from statistics import geometric_mean

import duckdb
import pytest
from pyiceberg.table import StaticTable

import carbon_ingest
from carbon_ingest_tests.benchmarks import shapes
from carbon_ingest_tests.benchmarks.rig import HERE, Spent, copy_of, report, timed
from carbon_ingest_tests.support import tpch
from carbon_ingest_tests.support.processes import carbon_serve
from carbon_ingest_tests.support.shop import CARBON

EXPRESSIONS = (
    *("price / units", "wait", "doc -> 'o' ->> 'c'", "regexp_replace(name, '[0-9]+', '', 'g')", "ln(price::float8)"),
    *("masklen(ip)", "sqrt(price)", "ln(price)", "to_char(price, 'FM9,999,990.00')"),
)
RELEASE = "29b4967"
QUERIES = {
    "TPC-H 1": """SELECT l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice * (1 - l_discount)), count(*)
        FROM {} WHERE l_shipdate <= date '1998-09-02' GROUP BY 1, 2 ORDER BY 1, 2""",
    "TPC-H 6": """SELECT sum(l_extendedprice * l_discount) FROM {} WHERE l_shipdate >= date '1994-01-01'
        AND l_shipdate < date '1995-01-01' AND l_discount BETWEEN 0.05 AND 0.07 AND l_quantity < 24""",
    "top parts": "SELECT l_partkey, count(DISTINCT l_suppkey) AS n FROM {} GROUP BY 1 ORDER BY n DESC, 1 LIMIT 10",
}


def best(work, rounds=5):
    return min(timed(work) for _ in range(rounds))


def _files(item):
    return f"read_parquet('{StaticTable.from_metadata(item.descriptor.pointer.metadata_location).location()}/data/*.parquet')"


def _read(client, table):
    item = client.load("benchmark", table)
    location = item.descriptor.pointer.metadata_location
    assert len(item.read().read_all()) == len(StaticTable.from_metadata(location).scan().to_arrow())
    theirs = best(lambda: StaticTable.from_metadata(location).scan().to_arrow())
    report(
        f"{table}: load and read",
        ours := best(lambda: client.load("benchmark", table).read().read_all()),
        theirs,
        "PyIceberg's scan",
    )
    return ours


def items(rig):
    with carbon_ingest.connect() as client:
        for table, shape, scale in (("few", "trips", 0.001), ("events", None, 1), ("trips_10m", "trips", 10 / 3)):
            shapes.create(rig.server, table, shape, scale)
            copy = timed(partial(client.sql, copy_of(table)))
            reading = _read(client, table)
            report(
                f"{table}: load, strict",
                best(partial(client.load, "benchmark", table, freshness="strict"), 3),
                copy,
                "the copy",
            )
        item = client.load("benchmark", "trips_10m")
        cursor = None
        for size in (*[1_000_000] * 9, 999_000):
            cursor = item.page(size, cursor, ["id"]).after
        assert len((last := item.page(1000, cursor)).rows) == 1000 and last.after is None
        report(
            "the last page of 10M rows",
            best(partial(item.page, 1000, cursor), 9),
            best(partial(item.page, 1000), 9),
            "the first",
        )
        report("read and write them", writing := timed(lambda: item.write("again", item.read())), copy, "the copy")
        token = client.create_token("admin")
        with carbon_serve(quiet=True) as url, pytest.MonkeyPatch.context() as patch:
            patch.setenv("CARBON_URL", url), patch.setenv("CARBON_TOKEN", token)
            remote = carbon_ingest.load_item_for_consumption("benchmark", "trips_10m")
            report("read them over HTTP", best(lambda: remote.read().read_all(), 3), reading, "a home")
            report(
                "read and write them over HTTP", timed(lambda: remote.write("sent", remote.read())), writing, "a home"
            )
        rig.server.execute("UPDATE trips_10m SET fare = 0 WHERE random() < 0.05")
        client.sql("REFRESH TABLE trips_10m; ALTER TABLE trips_10m RENAME TO with_deletes")
        _read(client, "with_deletes")
    rig.server.execute("DROP TABLE trips_10m")


def exports(rig):
    for table, shape, scale in (("few", "trips", 0.001), ("lineitem", None, 1), ("events", None, 1)):
        shapes.create(rig.server, table, shape, scale)
        with carbon_ingest.connect() as client:
            client.sql(copy_of(table))
            files = _files(client.load("benchmark", table))
            for kind in ("parquet", "csv", "jsonl"):
                path = rig.folder / f"export.{kind}"
                theirs = best(partial(duckdb.sql, f"COPY (FROM {files}) TO '{path}'"), 2)
                report(
                    f"{table}: export to {kind}", best(partial(client.export, table, path), 2), theirs, "DuckDB's COPY"
                )
                assert (
                    duckdb.sql(f"SELECT count(*) FROM '{path}'").fetchall()
                    == duckdb.sql(f"SELECT count(*) FROM {files}").fetchall()
                )
        report(f"{table}: carbon export to {kind}", rig.process(CARBON, "export", table, path))


def queries(rig):
    shapes.create(rig.server, "lineitem")
    with carbon_ingest.connect() as client:
        client.sql(copy_of("lineitem"))
        files, db = _files(client.load("benchmark", "lineitem")), duckdb.connect()
        for name, query in QUERIES.items():
            assert [tuple(row.values()) for row in client.sql(query.format("lineitem"))] == db.sql(
                query.format(files)
            ).fetchall()
            theirs = best(lambda query=query: db.sql(query.format(files)).fetchall())
            report(
                f"warehouse, {name}", best(partial(client.sql, query.format("lineitem"))), theirs, "DuckDB on the files"
            )
            theirs = min(rig.psql(query.format("lineitem")) for _ in range(3))
            report(
                f"federated, {name}",
                best(partial(client.sql, query.format("origin.public.lineitem")), 3),
                theirs,
                "psql",
            )


def _as_released(rig):
    """The environment in which the first release runs, on today's libraries and with a home of its own."""
    folder = rig.folder / RELEASE
    archive = subprocess.check_output(["git", "archive", RELEASE, "carbon_ingest"], cwd=HERE.parents[1])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder)
    environment = {"PYTHONPATH": str(folder), "CARBON_HOME": str(folder / "home")}
    url = f"postgresql://postgres@127.0.0.1:{rig.server.port}/postgres"
    connect = [CARBON, "connect", "origin", url]
    subprocess.run(
        connect, input=rig.server.password, text=True, env=os.environ | environment, check=True, capture_output=True
    )
    return environment


def tpc_h(rig):
    rig.server.execute("CREATE SCHEMA tpch")
    with rig.server.connect() as db:
        db.execute("SET search_path = tpch")
        tpch.load(db, rig.folder, 0.5)
    with rig.client() as ours, rig.client(warms_up=False, **_as_released(rig)) as released:
        for run in (ours, released):
            run("CREATE SCHEMA raw AS COPY OF origin.tpch")
        for place, prefix, rounds in (("warehouse", "raw.", 5), ("origin", "origin.tpch.", 2)):
            pairs = []
            for number, query in enumerate(tpch.QUERIES, 1):
                turns = [
                    [Spent(run(query.format(t=prefix)).seconds) for run in (ours, released)] for _ in range(rounds)
                ]
                pairs.append([min(times) for times in zip(*turns, strict=True)])
                report(f"{place}, TPC-H {number}", *pairs[-1], RELEASE)
            means = (Spent(geometric_mean(spent.seconds for spent in side)) for side in zip(*pairs, strict=True))
            report(f"{place}, geometric mean", *means, RELEASE)
    rig.server.execute("DROP SCHEMA tpch CASCADE")


def functions(rig):
    rig.server.execute("""CREATE TABLE mixed AS SELECT i AS id, (i * 1.37)::numeric(12, 2) AS price, 1 + i % 977 AS units,
        'user ' || md5(i::text) AS name, i * interval '3.7 s' AS wait, '10.0.0.0'::inet + i AS ip,
        jsonb_build_object('a', i, 'o', jsonb_build_object('c', 'x' || i % 10)) AS doc FROM generate_series(1, 1000000) i""")
    with carbon_ingest.connect() as client:
        client.sql(copy_of("mixed"))
        for expression in EXPRESSIONS:
            query = f"SELECT max({expression}) FROM mixed"
            report(expression, best(partial(client.sql, query), 2), min(rig.psql(query) for _ in range(2)), "psql")


SECTIONS = (items, exports, queries, functions, tpc_h)
