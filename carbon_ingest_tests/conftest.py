"""Each test gets a fresh database on a real server, and a fresh home."""

import os
import shutil
import signal
import tempfile
import time
from functools import partial
from itertools import count
from pathlib import Path
from unittest import mock

import pytest
import time_machine
from hypothesis import HealthCheck, settings

for _name in [
    name for name in os.environ if name.startswith(("CARBON_", "PG", "PYICEBERG_", "AWS_", "DAGSTER_", "OPENLINEAGE"))
]:
    del os.environ[_name]
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "DAGSTER_DISABLE_TELEMETRY": "1", "NO_PROXY": "127.0.0.1,localhost"}
# Every commit waits for the disk several times, which would be over a third of the tests' time.
if os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > 4 << 30:
    os.environ["TMPDIR"] = tempfile.tempdir = "/dev/shm"

from carbon_ingest.orchestration.instance import open_instance  # noqa: E402
from carbon_ingest.origins.postgres.throwaway_server import ThrowawayServer  # noqa: E402
from carbon_ingest.settings import Settings  # noqa: E402
from carbon_ingest_tests.support.processes import collecting  # noqa: E402
from carbon_ingest_tests.support.shop import Shop, eventually  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
_databases = count()
# A shell starts background jobs with Ctrl-C ignored, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--postgres", type=Path, help="the folder of PostgreSQL's programs; the newest installed by default"
    )
    parser.addoption("--sample-seed", type=int, default=1, help="which values the differential tests generate")
    parser.addoption("--long", action="store_true", help="the differential tests try many more calls and queries")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for test in items:
        if "new_server" not in test.fixturenames:
            test.add_marker(pytest.mark.quick)


@pytest.fixture(autouse=True)
def _restored_environment():
    """A variable that both `shop.configure` and `monkeypatch` have changed would otherwise outlive its test."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(scope="session")
def new_server(pytestconfig):
    """Makes a server of the version under test, with the given settings."""
    return partial(ThrowawayServer, pytestconfig.getoption("postgres"))


@pytest.fixture(scope="session")
def server(new_server):
    with new_server(max_prepared_transactions="2", autovacuum="off") as running:
        yield running


@pytest.fixture
def standby_shop(new_server, home):
    """The connection is to a hot standby. `shop.change` runs a statement at its primary, and waits for the replay."""
    with new_server() as primary:
        standby = new_server(max_standby_streaming_delay="0")
        standby.password = primary.password
        source = f"host=127.0.0.1 port={primary.port} user=postgres password={primary.password}"
        standby.run("pg_basebackup", "-d", source, "-D", standby.data, "-R", "-c", "fast", "--no-sync")

        def change(*statements):
            with primary.connect() as db:
                for statement in (*statements, "CHECKPOINT"):
                    db.execute(statement)
                (position,) = db.execute("SELECT pg_current_wal_flush_lsn()").fetchone()
            eventually(lambda: shop.origin(f"SELECT pg_last_wal_replay_lsn() >= '{position}'")[0][0])

        with standby, Shop(standby, "postgres", home) as shop:
            shop.change = change
            yield shop


@pytest.fixture(scope="session")
def dagster_history(tmp_path_factory):
    """Dagster takes a second to create its tables, so that is done once."""
    home = tmp_path_factory.mktemp("template")
    open_instance(Settings(home=home)).dispose()
    (home / "dagster" / "dagster.yaml").unlink()
    return home / "dagster"


@pytest.fixture
def home(tmp_path, monkeypatch, dagster_history):
    folder = tmp_path / "home"
    shutil.copytree(dagster_history, folder / "dagster")
    monkeypatch.setenv("CARBON_HOME", str(folder))
    monkeypatch.setenv("CARBON_LEASE_SECONDS", "2")
    return folder


@pytest.fixture
def new_database(server):
    made = []

    def create(options=""):
        made.append(f"db{next(_databases)}")
        server.execute(f"CREATE DATABASE {made[-1]} {options}")
        return made[-1]

    yield create
    for name in made:
        server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def shop(server, home, new_database):
    with Shop(server, new_database(), home) as opened:
        yield opened


@pytest.fixture
def fanout(shop):
    """Even a small table is split into ranges."""
    shop.configure(fanout_min_rows=1)


@pytest.fixture(params=["sqlite", "postgresql"])
def any_control(request, server, home, new_database, monkeypatch):
    if request.param == "postgresql":
        url = f"postgresql://postgres:{server.password}@127.0.0.1:{server.port}/{new_database()}"
        monkeypatch.setenv("CARBON_DATABASE_URL", url)


@pytest.fixture
def either_shop(any_control, shop):
    """The control plane is on SQLite, then on PostgreSQL."""
    return shop


@pytest.fixture
def clock():
    """This process's clock, which `clock.shift(seconds)` moves on. Leases go by the database's, and do not notice."""
    with time_machine.travel(time.time()) as traveller:
        yield traveller


@pytest.fixture
def alerts(shop):
    with collecting() as (url, received):
        shop.configure(alert_url=url)
        yield received
