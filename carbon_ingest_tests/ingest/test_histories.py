"""After any history at the origin, a refresh gives the rows that the login sees there."""

from contextlib import suppress
from itertools import count, cycle

import psycopg
import pytest
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from carbon_ingest.errors import CancelledError
from carbon_ingest.lake import file_plan
from carbon_ingest_tests.origins.postgres.test_properties import NO_SHRINKING
from carbon_ingest_tests.support.shop import Shop, bag, tuples

pytestmark = pytest.mark.each_version

WHERE = "v < 8 AND word < 'b'"
WRITES = [
    "INSERT INTO {{t}} (id, v) SELECT i, 1 FROM generate_series({0} * 15, {0} * 15 + 30) i",
    "UPDATE {{t}} SET v = (v + {0}) % 10 WHERE id % 20 = {0}",
    "UPDATE {{t}} SET v = v WHERE id % 20 = {0}",
    "UPDATE {{t}} SET id = id + 150 WHERE id = {0}",
    "DELETE FROM {{t}} WHERE id % 20 = {0}",
]
UNWRITTEN_CHANGES = [
    'ALTER TABLE {t} ALTER word TYPE text COLLATE "en-x-icu"',
    'ALTER TABLE {t} ALTER word TYPE text COLLATE "C"',
    "ALTER TABLE {t} ALTER word SET DEFAULT 'B'",
    "ALTER TABLE {t} ENABLE ROW LEVEL SECURITY",
    "ALTER TABLE {t} DISABLE ROW LEVEL SECURITY",
    "ALTER POLICY few ON {t} USING (id % 3 <> {number})",
    "ALTER ROLE {role} BYPASSRLS",
    "ALTER ROLE {role} NOBYPASSRLS",
    "GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}",
    "REVOKE SELECT ON ALL TABLES IN SCHEMA public FROM {role}; GRANT SELECT ON {t} TO {role}",
]
WHILE_DETACHED = [
    "ALTER TABLE {t}_low DROP word; ALTER TABLE {t}_low ADD word text COLLATE {collation} DEFAULT '{number}'",
    "UPDATE {t}_low SET v = {number} WHERE id % 5 = 0",
    "SELECT",
]


class History(RuleBasedStateMachine):
    numbers, kinds = count(), cycle([True, True, False])

    def __init__(self, shop, role, seen):
        super().__init__()
        self.shop, self.role, self.seen, self.table = shop, role, seen, f"t{next(self.numbers)}"
        self.is_parted = self.is_copied = False
        self.connect()

    def connect(self):
        self.sessions = [self.shop.server.connect(self.shop.database) for _ in range(2)]
        for session in self.sessions:
            session.execute("SET lock_timeout = '10ms'")

    def run(self, who, statement):
        try:
            self.sessions[who].execute(statement.format(t=self.table))
        except psycopg.OperationalError, psycopg.InternalError:
            self.sessions[who].execute("ROLLBACK")

    def ddl(self, statement, **names):
        for who in (0, 1):
            self.run(who, "COMMIT")
        return self.shop.origin(statement.format(t=self.table, role=self.role, **names))

    @initialize()
    def create(self):
        is_parted = next(self.kinds)
        parts = """PARTITION BY RANGE (id); CREATE TABLE {t}_low PARTITION OF {t} FOR VALUES FROM (0) TO (150);
            CREATE TABLE {t}_high PARTITION OF {t} DEFAULT"""
        self.ddl("CREATE TABLE {t} (id int, v int, word text DEFAULT 'a', pad char(200)) " + parts * is_parted)
        self.ddl("""INSERT INTO {t} SELECT i % 300, 0, (ARRAY['a', 'A', 'B', 'c'])[i % 4 + 1], '' FROM generate_series(1, 500) i;
            CREATE POLICY few ON {t} USING (id % 3 <> 0); GRANT SELECT ON {t} TO {role}; ALTER ROLE {role} NOBYPASSRLS""")
        self.shop.copy(self.table, "readers = 2, row_security = 'accept'", f"WHERE {WHERE}", through="few")
        self.is_parted, self.is_copied = is_parted, True

    @rule(
        who=st.integers(0, 1),
        opening=st.sampled_from(["", "BEGIN;", "BEGIN; SAVEPOINT s;"]),
        statement=st.sampled_from(WRITES),
        number=st.integers(0, 19),
    )
    def write(self, who, opening, statement, number):
        self.run(who, opening + statement.format(number))

    @rule(who=st.integers(0, 1), how=st.sampled_from(["COMMIT", "COMMIT", "ROLLBACK", "ROLLBACK TO s"]))
    def end(self, who, how):
        self.run(who, how)

    @rule(how=st.sampled_from(["VACUUM {t}", "VACUUM FREEZE {t}", "VACUUM FULL {t}"]))
    def vacuum(self, how):
        self.run(0, "COMMIT")
        self.run(0, how)

    @rule(
        how=st.sampled_from(
            ["ADD {new} int DEFAULT 3", "DROP {old}", "RENAME {old} TO {new}", "ALTER {old} TYPE bigint"]
        )
    )
    def alter(self, how):
        names = [each.name for each in self.shop.db.execute(f"TABLE {self.table}").description][4:]
        if names or how.startswith("ADD"):
            self.ddl("ALTER TABLE {t} " + how, old=names and names[0], new=f"c{next(self.numbers)}")

    @rule(how=st.lists(st.sampled_from(UNWRITTEN_CHANGES), min_size=1, max_size=3), number=st.integers(0, 2))
    def change_what_is_seen(self, how, number):
        for statement in how:
            self.ddl(statement, number=number)
            self.refresh()

    @rule(how=st.sampled_from(WHILE_DETACHED), number=st.integers(0, 9))
    def change_while_detached(self, how, number):
        if not self.is_parted:
            return
        ((collation,),) = self.ddl(
            "SELECT attcollation::regcollation FROM pg_attribute WHERE attrelid = '{t}'::regclass AND attname = 'word'"
        )
        self.ddl("ALTER TABLE {t} DETACH PARTITION {t}_low; " + how, number=number, collation=collation)
        self.ddl("ALTER TABLE {t} ATTACH PARTITION {t}_low FOR VALUES FROM (0) TO (150)")
        self.seen.add("detached")

    @rule(crash=st.booleans())
    def restart(self, crash):
        self.shop.restart_origin(crash=crash)
        for session in self.sessions:
            session.close()
        self.connect()
        self.seen.add("crashed" if crash else "restarted")

    @rule(after=st.integers(0, 200), how=st.sampled_from(["", "FULL"]))
    def kill(self, after, how):
        self.shop.on_progress = lambda rows, observer: rows >= after and observer.cancelled.set()
        with suppress(CancelledError):
            self.shop.sql(f"REFRESH TABLE {self.table} {how}")
        self.shop.on_progress = None

    @rule(how=st.sampled_from(["", "", "", "FULL"]), optimize=st.integers(0, 5))
    def refresh(self, how="", optimize=1):
        self.shop.origin(f"SET ROLE {self.role}")
        self.seen.add(self.shop.refresh(self.table, f"SELECT * FROM {self.table} WHERE {WHERE}", how)["status"])
        self.shop.origin("RESET ROLE")
        if not optimize:
            self.shop.sql(f"OPTIMIZE {self.table}; VACUUM {self.table} RETAIN 0 HOURS")

    def teardown(self):
        if self.is_copied:
            self.refresh()
            self.ddl("SELECT")
            self.refresh()
            assert bag(tuples(self.shop.clickhouse(self.table))) == bag(tuples(self.shop.arrow(self.table)))
        for session in self.sessions:
            session.close()


@pytest.mark.slow
def test_after_any_history_a_refresh_equals_the_origin(new_server, home, monkeypatch):
    monkeypatch.setattr(file_plan, "CHEAP_ROWS", 0)
    with new_server(autovacuum="off") as server, Shop(server, "postgres", home) as shop:
        shop.configure(fanout_min_rows=1)
        role, seen = shop.add_login(), set()
        wanted = {"refreshed", "unchanged", "detached", "crashed", "restarted"}
        # What a seed generates changes with hypothesis, and with the constants in our source.
        for number in range(6):
            run_state_machine_as_test(
                seed(number)(lambda: History(shop, role, seen)),
                settings=settings(max_examples=4 if number else 8, stateful_step_count=25, phases=NO_SHRINKING),
            )
            if seen == wanted:
                break
    assert seen == wanted
