"""One instant of a relation, which several connections can read at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from psycopg import sql

from carbon_ingest.errors import NotFoundError, OriginError, PassingError
from carbon_ingest.model.names import dotted
from carbon_ingest.model.relation import Relation
from carbon_ingest.origin import inspect
from carbon_ingest.origin.connect import Link

_HORIZON = sql.SQL("""SELECT txid_snapshot_xmin(txid_current_snapshot()) AS horizon,
    txid_snapshot_xmax(txid_current_snapshot()) AS next_xid, pg_export_snapshot() AS name""")
# pg_class shows the file that the snapshot knew; pg_relation_filenode shows the one that is read.
_REWRITTEN = sql.SQL("""
    SELECT l.relation FROM pg_locks l LEFT JOIN pg_class c ON c.oid = l.relation
    WHERE l.pid = pg_backend_pid() AND l.locktype = 'relation'
      AND (c.oid IS NULL OR c.relkind IN ('r', 'm') AND c.relfilenode NOT IN (0, pg_relation_filenode(c.oid)))""")
_TOUCH = sql.SQL("SELECT FROM {} LIMIT 0")
# Readers roll back to here when one statement times out, and keep their snapshot and locks.
_SAVEPOINT = sql.SQL("SAVEPOINT reading")


@dataclass(frozen=True)
class Instant:
    link: Link
    relation: Relation
    horizon: int
    next_xid: int
    snapshot: str
    row_security: bool

    @contextmanager
    def joined(self, link: Link) -> Iterator[None]:
        """Gives up quickly if a lock is queued behind ours: it would wait for us, and we for it."""
        first = sql.SQL("SET TRANSACTION SNAPSHOT {}; SET LOCAL lock_timeout = '1s'").format(self.snapshot)
        with link.transaction(first, row_security=self.row_security):
            link.rows(_TOUCH.format(_name(self.relation)))
            link.rows(_SAVEPOINT)
            yield


def _name(relation: Relation) -> sql.Identifier:
    return sql.Identifier(relation.schema_name, relation.name)


@contextmanager
def instant(link: Link, known: Relation, *, row_security: bool) -> Iterator[Instant]:
    """A snapshot from before a TRUNCATE or rewrite sees no rows, so the lock comes first.

    Where LOCK is not allowed, the relations that were read are checked afterwards instead.
    """
    lock = sql.SQL("LOCK {} IN ACCESS SHARE MODE" if known.lockable else "").format(_name(known))
    with link.transaction(lock, row_security=row_security):
        state = link.rows(_HORIZON)[0]
        if not known.lockable:
            link.rows(_TOUCH.format(_name(known)))
            check_not_rewritten(link, known)
        try:
            relation = inspect.describe(link, known.schema_name, known.name)
        except NotFoundError:
            raise _changed(known) from None
        if not relation.populated:
            raise not_populated(relation)
        link.rows(_SAVEPOINT)
        yield Instant(link, relation, state.horizon, state.next_xid, state.name, row_security)
        if not known.lockable:
            check_not_rewritten(link, known)


def check_not_rewritten(link: Link, relation: Relation) -> None:
    if link.rows(_REWRITTEN):
        raise _changed(relation)


def _changed(relation: Relation) -> PassingError:
    return PassingError(f"{dotted(relation.schema_name, relation.name)} was rewritten as the read began.", "Try again.")


def not_populated(relation: Relation) -> OriginError:
    name = dotted(relation.schema_name, relation.name)
    return OriginError(
        f"The materialized view {name} has not been populated.", f"At the origin, run: REFRESH MATERIALIZED VIEW {name}"
    )
