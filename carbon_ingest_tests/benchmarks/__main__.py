"""Prints ratios from one run. `python -m carbon_ingest_tests.benchmarks [SECTION ...]`."""

import os
import platform
import subprocess
import sys
import tempfile
from statistics import median

from pyiceberg.table import StaticTable

from carbon_ingest.origin.throwaway import ThrowawayServer
from carbon_ingest_tests.benchmarks import shapes
from carbon_ingest_tests.benchmarks.rig import Rig, timed
from carbon_ingest_tests.support.shop import CARBON

MAIN = ("lineitem", "events", "trips")
ROUNDS = 3


def report(what, seconds, other, against="the dump", peak=None):
    memory = f"  peak {peak / 1e6:4.0f} MB" if peak else ""
    print(f"  {what:42} {seconds:6.2f} s  {seconds / other:5.2f}x {against} ({other:.2f} s){memory}", flush=True)


def copy_of(table):
    return f"CREATE TABLE {table} AS SELECT * FROM origin.public.{table}"


def measure_copy(rig, table, rounds=ROUNDS):
    dumps, copies = [], []
    with rig.client() as run:
        for _ in range(rounds):
            run(f"DROP TABLE IF EXISTS {table}")
            dumps.append(rig.dump(table))
            copies.append(run(copy_of(table)))
        seconds = median(each["seconds"] for each in copies)
        report(f"copy {table}", seconds, median(dumps), peak=copies[-1]["peak"])
        check = run(f"VERIFY TABLE {table}")
        report(f"verify {table}", check["seconds"], seconds, "the copy", check["peak"])
        run(f"DROP TABLE {table}")
    return seconds


def copies(rig):
    for table in MAIN:
        shapes.create(rig.server, table)
        measure_copy(rig, table)


def shapes_(rig):
    for table in ("ledger", "wide_300", "wide_1000", "megabytes"):
        shapes.create(rig.server, table)
        measure_copy(rig, table, rounds=1)
    shapes.create(rig.server, "trips")
    rig.server.execute("CREATE OR REPLACE VIEW trips_view AS TABLE trips")
    measure_copy(rig, "trips_view", rounds=1)


def measure_refresh(rig, table, key, changes):
    with rig.client() as run:
        report(f"copy {table}", (first := run(copy_of(table)))["seconds"], dump := rig.dump(table), peak=first["peak"])
    for what, change in changes.items():
        rig.server.execute(change.format(table=table, key=key))
        rig.server.execute(f"VACUUM {table}")
        with rig.client() as run:
            done = run(f"REFRESH TABLE {table}")
        report(f"refresh, {what}", done["seconds"], dump, peak=done["peak"])
    with rig.client() as run:
        run(f"VERIFY TABLE {table}; DROP TABLE {table}")
    rig.server.execute(f"DROP TABLE {table}")


SCATTERED = """UPDATE {table} SET {key} = {key} + 1 WHERE random() < 0.01; DELETE FROM {table} WHERE random() < 0.001"""
CHANGES = {"idle": "SELECT", "1% updated and 0.1% deleted": SCATTERED, "idle again": "SELECT"}
EVERY_ROW = {"every row changed": "UPDATE {table} SET {key} = {key} + 1"}


def refreshes(rig):
    shapes.create(rig.server, "changing", "lineitem")
    measure_refresh(rig, "changing", "l_partkey", CHANGES | EVERY_ROW)


def memory(rig):
    for table, scale in (("trips_3m", 1), ("trips_30m", 10)):
        shapes.create(rig.server, table, "trips", scale)
        measure_refresh(rig, table, "zone_to", {"1% updated and 0.1% deleted": SCATTERED})


def ageing(rig):
    shapes.create(rig.server, "ageing", "trips", 0.1)
    times = []
    with rig.client() as run:
        run(copy_of("ageing"))
        for number in range(500):
            rig.server.execute(
                f"""UPDATE ageing SET fare = {number} WHERE ctid = '({number * 7 % 4000},3)';
                INSERT INTO ageing (id) SELECT -{number} * 10 - i FROM generate_series(1, 10) i"""
            )
            refresh = run("REFRESH TABLE ageing")["seconds"]
            if not 20 <= number < 480:
                location = run("DESCRIBE DETAIL ageing")["rows"][0]["metadata_location"]
                times.append((refresh, timed(lambda at=location: StaticTable.from_metadata(at).scan().to_arrow())))
        run("VERIFY TABLE ageing")
    for index, what in enumerate(("refresh", "scan")):
        first, last = (median(each[index] for each in part) for part in (times[:20], times[20:]))
        report(f"{what} after 500 small refreshes", last, first, "the first 20")


def small_tables(rig):
    rig.server.execute("CREATE SCHEMA many")
    for number in range(200):
        shapes.create(rig.server, f"many.t{number}", MAIN[number % 3], 500 / shapes.SHAPES[MAIN[number % 3]][0] + 1e-9)
    with rig.client() as run:
        ours = run("CREATE SCHEMA many AS COPY OF origin.many")
        idle = run("REFRESH SCHEMA many")
        run("VERIFY SCHEMA many")
    theirs = min(filter(None, (rig.dlt(backend, "many") for backend in ("connectorx", "pyarrow"))))
    assert theirs[1] == sum(row["rows_read"] for row in ours["rows"]) == 100_000
    report("200 tables of 500 rows", ours["seconds"], theirs[0], "dlt", ours["peak"])
    report("an idle refresh of them", idle["seconds"], ours["seconds"], "their copy")


def peers(rig):
    for table in MAIN:
        shapes.create(rig.server, table)
        with rig.client() as run:
            ours = run(copy_of(table))
            run(f"DROP TABLE {table}")
        if theirs := rig.dlt("connectorx", "public", table):
            assert theirs[1] == ours["rows"][0]["rows_read"]
            report(f"copy {table}", ours["seconds"], theirs[0], "dlt with ConnectorX")


def best(*arguments):
    return min(
        timed(lambda: subprocess.run([sys.executable, *arguments], capture_output=True, check=True)) for _ in range(3)
    )


def start_up(rig):
    dagster = best("-c", "import dagster")
    report("carbon sql 'SHOW CONNECTIONS'", best(CARBON, "sql", "SHOW CONNECTIONS"), dagster, "importing Dagster")
    report(
        "carbon sql, a copy of one row",
        best(CARBON, "sql", copy_of("warm") + "; DROP TABLE warm"),
        dagster,
        "importing Dagster",
    )


def definitions(rig):
    rig.server.execute("CREATE SCHEMA thousand")
    rig.server.execute(
        ";".join(
            f"CREATE TABLE thousand.t{n} (id int, at date, total numeric, note text, ok bool)" for n in range(1000)
        )
    )
    with rig.client() as run:
        run("CREATE SCHEMA thousand AS COPY OF origin.thousand")
        dagster, load = best("-c", "import dagster"), "from carbon_ingest.definitions import defs"
        report("import 1,000 copies' definitions", best("-c", load), dagster, "importing Dagster")
        report(
            "and resolve them all",
            best("-c", f"{load}; defs.get_repository_def().load_all_definitions()"),
            dagster,
            "importing Dagster",
        )
        run("DROP SCHEMA thousand CASCADE")


QUERIES = {
    "TPC-H 1": """SELECT l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice * (1 - l_discount)), count(*)
        FROM {} WHERE l_shipdate <= date '1998-09-02' GROUP BY 1, 2 ORDER BY 1, 2""",
    "TPC-H 6": """SELECT sum(l_extendedprice * l_discount) FROM {} WHERE l_shipdate >= date '1994-01-01'
        AND l_shipdate < date '1995-01-01' AND l_discount BETWEEN 0.05 AND 0.07 AND l_quantity < 24""",
    "top parts": "SELECT l_partkey, count(DISTINCT l_suppkey) AS n FROM {} GROUP BY 1 ORDER BY n DESC, 1 LIMIT 10",
}


def queries(rig):
    import duckdb

    shapes.create(rig.server, "lineitem")
    with rig.client() as run:
        run(copy_of("lineitem"))
        table = StaticTable.from_metadata(run("DESCRIBE DETAIL lineitem")["rows"][0]["metadata_location"])
        files, db = f"read_parquet('{table.location()}/data/*.parquet')", duckdb.connect()
        for name, text in QUERIES.items():
            query = " ".join(text.split())
            ours = min(run(query.format("lineitem"))["seconds"] for _ in range(5))
            theirs = min(timed(lambda query=query: db.sql(query.format(files)).fetchall()) for _ in range(5))
            report(f"warehouse, {name}", ours, theirs, "DuckDB on the files")
            ours = min(run(query.format("origin.public.lineitem"))["seconds"] for _ in range(3))
            report(f"federated, {name}", ours, min(rig.psql(query.format("lineitem")) for _ in range(3)), "psql")
        run("DROP TABLE lineitem")


SECTIONS = {
    each.__name__.strip("_"): each
    for each in (copies, shapes_, refreshes, small_tables, peers, queries, start_up, definitions, ageing, memory)
}


def main(names):
    if unknown := set(names) - set(SECTIONS):
        sys.exit(f"No such section: {', '.join(unknown)}. They are {', '.join(SECTIONS)}.")
    for name in [name for name in os.environ if name.startswith(("CARBON_", "DAGSTER_"))]:
        del os.environ[name]
    tuning = {"shared_buffers": "2GB", "max_wal_size": "20GB", "wal_level": "minimal", "max_wal_senders": "0"}
    with tempfile.TemporaryDirectory() as home, ThrowawayServer(**tuning, autovacuum="off") as server:
        os.environ["CARBON_HOME"] = home
        version = server.connect().execute("SHOW server_version").fetchone()[0].split()[0]
        print(
            f"{os.cpu_count()} {platform.machine()} cores, shared with PostgreSQL {version}; Python {platform.python_version()}"
        )
        rig = Rig(server)
        for name in names or SECTIONS:
            print(name, flush=True)
            SECTIONS[name](rig)


if __name__ == "__main__":
    main(sys.argv[1:])
