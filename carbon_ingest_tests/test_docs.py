"""The docs' examples run, and their links and settings are real."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest

from carbon_ingest.settings import Settings
from carbon_ingest.sql.options import OPTION_NAMES
from carbon_ingest.sql.parser import parse_script
from carbon_ingest_tests.compiler import functions_page
from carbon_ingest_tests.support.shop import CARBON, COPY, fails

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.glob("*.md"))]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text(), re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_sql_parses_and_links_lead_somewhere(page):
    assert all(parse_script(block) for block in blocks(page, "sql"))
    for target, anchor in re.findall(r"\]\(([\w./]+)#?([\w-]*)\)", page.read_text()):
        assert (page.parent / target).exists()
        headings = re.findall("^#+ (.*)", (page.parent / target).read_text(), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_every_setting_and_option_is_documented():
    settings, sql, contracts = ((DOCS / f"{name}.md").read_text() for name in ("settings", "sql", "contracts"))
    assert [name for name in Settings.model_fields if f"`CARBON_{name.upper()}`" not in settings] == []
    assert [name for name in OPTION_NAMES if f"{name}`" not in sql + contracts] == []


@pytest.fixture
def sample(shop):
    shop.origin("""CREATE TABLE orders (id int PRIMARY KEY, total numeric(12, 2), status text);
        INSERT INTO orders SELECT i, i, CASE WHEN i > 5 THEN 'paid' ELSE 'new' END FROM generate_series(1, 20) i""")
    shop.sql(COPY)
    return shop


def run_python(page):
    names = {"__name__": "example"}
    for block in blocks(DOCS / page, "python"):
        exec(block, names)
    return names


def test_the_python_examples(sample):
    names = run_python("python.md")
    assert names["table"]["status"].to_pylist() == ["unchanged"] and (names["count"], names["rows"]) == ((20,), 20)
    assert names["descriptor"].identity.has_identity and len(sample.sql("SELECT score FROM order_scores")) == 10
    names = run_python("engines.md")
    assert len(names["through_catalog"]) == int(str(names["in_clickhouse"])) == 20


def test_the_contract_examples(sample):
    for block in blocks(DOCS / "contracts.md", "sql"):
        sample.sql(block)
    assert sample.one("SHOW CONTRACTS")["attached_to"][0] == "CONNECTION shop"


def test_a_users_asset_reads_strictly_and_writes_a_derived_item(sample, monkeypatch):
    monkeypatch.delitem(sys.modules, "carbon_ingest.definitions", raising=False)
    sample.sql(
        "CREATE CONTRACT c OPTIONS (counterparty 'Acme', purposes 'analytics'); ALTER CONNECTION shop SET CONTRACT c"
    )
    sample.origin("DELETE FROM orders WHERE id > 6")
    job = run_python("dagster.md")["defs"].resolve_implicit_global_asset_job_def()
    assert job.execute_in_process(asset_selection=[dg.AssetKey("revenue")]).success
    sample.assert_equal("revenue", "SELECT status, sum(total) FROM orders GROUP BY 1")
    assert sample.one("DESCRIBE DETAIL revenue")["contract"] == "Imported under contract from Acme"


def run_shell(shop, block, folder):
    """As it is written, but against the test's database, with the password on standard input."""
    url = f"postgres@127.0.0.1:{shop.server.port}/{shop.database}"
    lines = [line for line in block.splitlines() if not re.search("venv|pip install|carbon ui|^make", line)]
    done = subprocess.run(
        ["bash", "-ec", "\n".join(lines).replace("reader@db.example:5432/shop", url)],
        input=shop.server.password + "\n",
        capture_output=True,
        text=True,
        cwd=folder,
        env=os.environ | {"PATH": f"{Path(CARBON).parent}:{os.environ['PATH']}"},
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(("page", "table"), [("README.md", "raw.orders"), ("docs/quickstart.md", "orders")])
def test_a_new_users_commands(sample, tmp_path, monkeypatch, page, table):
    monkeypatch.setenv("CARBON_HOME", str(tmp_path / "new"))
    assert "equal" in run_shell(sample, "".join(blocks(ROOT / page, "sh")), tmp_path)
    with sample.connect() as client:
        assert len(list(client.sql(f"SELECT * FROM {table}"))) == 20
        assert "EVERY" in next(iter(client.sql("SHOW COPIES")))["schedule"].upper()


def test_a_restored_home_goes_on_from_its_backup(sample, tmp_path):
    back_up, restore = blocks(DOCS / "backup.md", "sh")
    sample.client.close()
    run_shell(sample, back_up, tmp_path)
    shutil.rmtree(sample.home)
    sample.origin("UPDATE orders SET total = 0 WHERE id = 3")
    run_shell(sample, restore, tmp_path)
    sample.configure()
    assert sample.refresh("orders")["rows_read"] == 1


@pytest.mark.parametrize("older", ["catalog.db", "control.db"])
def test_parts_restored_to_different_moments(sample, tmp_path, older):
    sample.client.close()
    shutil.copy(sample.home / older, tmp_path)
    sample.configure()
    sample.origin("UPDATE orders SET total = 0 WHERE id = 3")
    sample.refresh("orders")
    sample.client.close()
    shutil.copy(tmp_path / older, sample.home)
    sample.configure()
    sample.origin("DELETE FROM orders WHERE id = 4")
    if older == "catalog.db":
        with fails("rolled it back"):
            sample.sql("REFRESH TABLE orders")
        sample.sql("REFRESH TABLE orders FULL")
    assert sample.refresh("orders")["rows_read"] == 0


def test_the_census_names_tests_that_exist():
    named = re.findall(r"`(test_\w+)`", (DOCS / "census.md").read_text())
    source = "".join(path.read_text() for path in Path(__file__).parent.rglob("test_*.py"))
    assert named and [name for name in named if f"def {name}(" not in source] == []


@pytest.mark.parametrize("page", [ROOT / "CONTRIBUTING.md", DOCS / "design.md"], ids=lambda page: page.name)
def test_the_files_that_a_guide_names_exist(page):
    files = [str(path) for folder in ROOT.glob("carbon_ingest*") for path in folder.rglob("*")]
    named = re.findall(r"`([\w/]+\w\.(?:py|sql))`", page.read_text())
    assert named and [name for name in named if not any(path.endswith(f"/{name}") for path in files)] == []


def test_the_list_of_functions_is_the_allow_list():
    assert functions_page.PAGE.read_text() == functions_page.page(), functions_page.__doc__
