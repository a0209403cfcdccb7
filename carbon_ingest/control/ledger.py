"""The append-only record of who asked for what. It holds names, never a statement's text."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

import sqlalchemy as sa

from carbon_ingest.control.tables import ledger
from carbon_ingest.model.access import Actor

COLUMNS = ("at", "principal", "action", "securable", "allowed", "reason", "via")


@dataclass(frozen=True)
class Entry:
    actor: Actor
    action: str
    securable: str
    allowed: bool
    reason: str


class Denial(Exception):
    """Carries a refusal out of its transaction. `Control` records it and raises `DeniedError`."""

    def __init__(self, entry: Entry, remedy: str) -> None:
        self.entry, self.remedy = entry, remedy


def append(db: sa.Connection, entry: Entry) -> None:
    db.execute(
        ledger.insert(),
        {
            "workspace_id": entry.actor.workspace.id,
            "at": time.time(),
            "principal_id": entry.actor.id,
            "principal": entry.actor.name,
            "via": entry.actor.via,
            "action": entry.action,
            "securable": entry.securable,
            "allowed": entry.allowed,
            "reason": entry.reason,
        },
    )


def page(
    db: sa.Connection, actor: Actor, *, everyone: bool, before: int | None, size: int
) -> tuple[list[tuple[object, ...]], int | None]:
    """Entries, newest first, and where the next page starts."""
    whose = ledger.c.workspace_id == actor.workspace.id if everyone else ledger.c.principal_id == actor.id
    query = sa.select(ledger.c.id, *(ledger.c[name] for name in COLUMNS)).where(whose)
    if before is not None:
        query = query.where(ledger.c.id < before)
    rows = db.execute(query.order_by(ledger.c.id.desc()).limit(size)).all()
    return [(datetime.fromtimestamp(row[1], UTC), *row[2:]) for row in rows], rows[-1].id if rows else None
