"""What a released version stored opens whole, and its copies go on from where they were."""

import json
import subprocess
import time

import pytest
import time_machine
from dagster import AssetKey, DagsterRunStatus

import carbon_ingest
from carbon_ingest.orchestration.instance import open_instance
from carbon_ingest.settings import Settings
from carbon_ingest_tests.interop import fill_home
from carbon_ingest_tests.interop.programs import installed
from carbon_ingest_tests.support.processes import carbon_serve
from carbon_ingest_tests.support.shop import fails

RELEASES = ["29b4967"]
CHANGES = """INSERT INTO orders (note, day) VALUES ('note 0', '2024-01-01'); DELETE FROM large WHERE id = 1;
    UPDATE orders SET amount = -1, changed_at = now() WHERE id = 2; UPDATE large SET kind = -1 WHERE id = 2;
    UPDATE parted SET id = -1 WHERE id = 2; UPDATE sales.people SET id = -1 WHERE id = 2"""
# A sequence does not see the update, and 'full' reads everything by definition.
ROWS_TO_READ = {"by_sequence": 1, "in_full": 8000, "large": 1, "parted": 1, "raw.people": 1}


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Empty, so that the released version makes Dagster's storage too."""
    monkeypatch.setenv("CARBON_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CARBON_FANOUT_MIN_ROWS", "1000")
    return tmp_path / "home"


@pytest.mark.parametrize("release", RELEASES)
def test_a_released_home_opens_whole(release, any_control, server, new_database, home, monkeypatch):
    database, python = new_database(), installed(f"release-{release}") / "python/bin/python"
    command = [python, "-I", fill_home.__file__, str(server.port), database, server.password]
    stored = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    with open_instance(Settings()) as dagster:
        assert sum(run.status is DagsterRunStatus.SUCCESS for run in dagster.get_runs()) == 2 * len(fill_home.COPIES)
        assert dagster.get_latest_materialization_event(AssetKey(["default", "default", "orders"]))
    with carbon_ingest.connect(purpose="analytics") as client, server.connect(database) as origin:
        audit = [row["action"] for row in client.sql("SHOW AUDIT LIMIT 10000")]
        assert audit[-len(stored["audit"]) :] == stored["audit"]
        for statement, rows in fill_home.listings(client).items():
            before = stored["listings"][statement]
            if statement.startswith("SHOW LINEAGE"):
                # The contract on one copy now binds the relation, and so all that came from it.
                assert rows.pop()["name"] == "Acme"
                rows, before = ([row | {"lineage": None} for row in side] for side in (rows, before))
            # A later version may add columns to a listing.
            assert [{name: row[name] for name in before[0]} for row in rows] == before, statement
        assert stored["listings"]["DESCRIBE HISTORY large"][0]["delete_files"] > 0

        assert list(client.sql("SELECT count(*) AS n FROM orders WHERE mood = 'glad'")) == [{"n": 7999}]
        with fails("enum mood", "REFRESH TABLE"):
            client.sql(by_order := "SELECT count(*) AS n FROM orders WHERE mood > 'sad'")
        assert [row["status"] for row in client.sql("REFRESH TABLE orders")] == ["unchanged"]
        assert list(client.sql(by_order)) == [{"n": 7999}]

        origin.execute(CHANGES)
        for table in fill_home.COPIES:
            (result,) = client.sql(f"REFRESH TABLE {table}")
            assert (result["status"], result["rows_read"]) == ("refreshed", ROWS_TO_READ.get(table, 2)), table
            if table != "by_sequence":
                client.sql(f"VERIFY TABLE {table}")
        (resumed,) = client.sql(fill_home.HALF_FINISHED)
        assert resumed["rows_read"] < 5000
        client.sql("VERIFY TABLE half; REFRESH TABLE totals; OPTIMIZE large; VACUUM RETAIN 0 HOURS; VERIFY TABLE large")
        assert list(client.sql("SELECT sum(orders) AS n FROM totals")) == [{"n": 8000}]
        assert list(client.sql("SELECT id FROM archive WHERE id = 100")) == [{"id": 100}]
    with carbon_ingest.connect(purpose="marketing") as client, fails("acme", status=3):
        client.sql('SELECT * FROM "Partner Orders"')

    with carbon_serve() as url:
        monkeypatch.setenv("CARBON_URL", url)
        monkeypatch.setenv("CARBON_TOKEN", stored["token"])
        with carbon_ingest.connect(purpose="analytics") as analyst:
            assert list(analyst.sql("SELECT count(*) AS n FROM orders")) == [{"n": 8000}]
            with fails(status=3):
                analyst.sql("SELECT * FROM archive")

    monkeypatch.delenv("CARBON_URL")
    with time_machine.travel(time.time() + 901 * 86400), carbon_ingest.connect(purpose="analytics") as client:
        client.sql("VACUUM")
        rows = {row["name"]: row["rows"] for row in client.sql("SHOW TABLES")}
        # Only what the contract reached before the upgrade, or what has been made since, is erased.
        assert {name for name, count in rows.items() if not count} == {"Partner Orders", "from_partner", "half"}
        for table in ("mixed", "orders"):
            with fails("retention", status=3):
                client.sql(f"SELECT * FROM {table}")
