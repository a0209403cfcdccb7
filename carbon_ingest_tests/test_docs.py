"""The docs' examples run, and their links and settings are real."""

import re
import sys
from pathlib import Path

import dagster as dg
import pytest

from carbon_ingest.settings import Settings
from carbon_ingest.sql.options import OPTION_NAMES
from carbon_ingest.sql.parser import parse_script

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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
    interfaces, sql = ((ROOT / "docs" / name).read_text() for name in ("interfaces.md", "sql.md"))
    assert [name for name in Settings.model_fields if f"`CARBON_{name.upper()}`" not in interfaces] == []
    assert [name for name in OPTION_NAMES if f"{name}`" not in sql] == []


def test_the_python_examples(shop, monkeypatch):
    monkeypatch.delitem(sys.modules, "carbon_ingest.definitions", raising=False)
    shop.orders(20)
    names = {"__name__": "example"}
    for page in ("interfaces.md", "dagster.md"):
        for block in blocks(ROOT / "docs" / page, "python"):
            exec(block, names)
    assert names["table"]["status"].to_pylist() == ["unchanged"]
    job = names["defs"].resolve_implicit_global_asset_job_def()
    assert job.execute_in_process(asset_selection=[dg.AssetKey("order_count")]).output_for_node("order_count") == 20
