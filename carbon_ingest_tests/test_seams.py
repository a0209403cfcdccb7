"""What import-linter cannot see: a module that reaches storage or the catalog through an object that it was given."""

import ast
from pathlib import Path

import carbon_ingest

ROOT = Path(carbon_ingest.__file__).parent
COPY_ENGINE = {"copying/fanout", "copying/load", "copying/steps"}
UPKEEP = {"items/phantoms", "items/registration", "items/run", "items/upkeep"}
# Outside `lake`, only these modules may use each name.
ALLOWED = {
    "lake": {"items/inputs", "items/derivation", *COPY_ENGINE, *UPKEEP},
    "iceberg": {"copying/load", "items/phantoms", "items/upkeep"},
    "publish": {"copying/load", "items/derivation", "items/upkeep"},
    "snapshot_of": {"copying/verify"},
    "Stored": {"items/inputs"},
    "pyarrow.parquet": {"door/export"},
    "pyarrow.dataset": set(),
    "pyarrow.fs": set(),
    "sqlite3": {"control/database"},
}


def trespasses(module, source):
    used = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute):
            used.add(node.attr)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and module != "control/credentials":
            used.add(node.func.id)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            parent = getattr(node, "module", None)
            used |= {parent, *(f"{parent}.{each.name}" if parent else each.name for each in node.names)}
    return {name for name in used & ALLOWED.keys() if module not in ALLOWED[name] and not module.startswith("lake/")}


def test_nothing_goes_around_the_seams():
    modules = {str(path.relative_to(ROOT).with_suffix("")): path.read_text() for path in ROOT.rglob("*.py")}
    assert {module: found for module, source in modules.items() if (found := trespasses(module, source))} == {}


def test_the_check_can_fail():
    source = "from pyarrow import parquet\nplanes.lake(None).open(item).iceberg.scan()"
    assert trespasses("door/handlers/new", source) == {"pyarrow.parquet", "lake", "iceberg"}
