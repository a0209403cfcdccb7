"""One database of generated values, with a copy of it, for all the differential tests of a process."""

import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from carbon_ingest_tests.compiler import samples
from carbon_ingest_tests.compiler.reference import Reference
from carbon_ingest_tests.support.shop import Shop

ROWS, GROUPS, VARIANTS = 64, 16, 3


def column_name(kind, variant=0, parameter=""):
    return "_".join(re.findall(r"[a-z0-9]+", f"{parameter} {kind.replace('[]', ' array')} {'abc'[variant % VARIANTS]}"))


@dataclass
class Sampled:
    reference: Reference
    values: dict
    """Each column's type, and its values as text."""
    seed: int

    def literal(self, column, row):
        kind, values = self.values[column]
        text = "NULL" if values[row] is None else "'" + values[row].replace("'", "''") + "'"
        return f"{text}::{kind}"


def _values(number):
    wanted = {
        column_name(kind, variant): (kind, s) for kind, s in samples.BY_TYPE.items() for variant in range(VARIANTS)
    }
    wanted |= {column_name(kind, 0, name): (kind, s) for (name, kind), s in samples.BY_PARAMETER.items()}
    return {
        column: (kind, samples.drawn(strategy, ROWS, number * 1000 + index))
        for index, (column, (kind, strategy)) in enumerate(wanted.items())
    }


def _load(shop, values):
    columns = ", ".join(f"{name} {kind}" for name, (kind, _) in values.items())
    shop.origin(f"""CREATE EXTENSION citext; CREATE TYPE level AS ENUM ('low', 'medium', 'high');
        CREATE SCHEMA reference; CREATE TABLE reference.v (id int PRIMARY KEY, g int, {columns});
        SET search_path = reference, public; {Path(__file__).with_name("tables.sql").read_text()}; RESET search_path""")
    with shop.db.cursor().copy("COPY reference.v FROM STDIN") as copy:
        for row in range(ROWS):
            copy.write_row([row, row % GROUPS, *(column[row] for _, column in values.values())])
    for (table,) in shop.origin("SELECT tablename FROM pg_tables WHERE schemaname = 'reference'"):
        shop.origin(
            f"CREATE TABLE {table} (LIKE reference.{table} INCLUDING ALL); INSERT INTO {table} TABLE reference.{table}"
        )
    # The origin's own order of text is not ours, and must never show.
    for table, column, kind in shop.origin("""SELECT attrelid::regclass, attname, format_type(atttypid, atttypmod)
            FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
            WHERE relnamespace = 'public'::regnamespace AND relkind = 'r' AND attcollation <> 0"""):
        shop.origin(f'ALTER TABLE {table} ALTER "{column}" TYPE {kind} COLLATE "en-x-icu"')
    shop.sql("CREATE SCHEMA copied AS COPY OF shop.public")


@pytest.fixture(scope="session")
def sampled(server, tmp_path_factory, request):
    number, home = request.config.getoption("--sample-seed"), tmp_path_factory.mktemp("sampled")
    server.execute("CREATE DATABASE sampled TEMPLATE template0 LOCALE 'C.UTF-8'")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CARBON_HOME", str(home))
        shop = Shop(server, "sampled", home)
        _load(shop, values := _values(number))
    with shop:
        reference = Reference(shop)
        yield Sampled(reference, values, number)
        reference.db.close()
