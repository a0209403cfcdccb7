"""Bearer tokens for `carbon serve`. Only their hashes are stored."""

import hashlib
import secrets
import time
from dataclasses import dataclass
from datetime import UTC, datetime

import sqlalchemy as sa

from carbon_ingest.control import access, principals
from carbon_ingest.control.tables import principals as principal_rows
from carbon_ingest.control.tables import tokens
from carbon_ingest.errors import DeniedError, NotFoundError
from carbon_ingest.model.access import Actor, Privilege

COLUMNS = ("id", "principal", "worker", "created_at", "expires_at")


@dataclass(frozen=True)
class Bearer:
    actor: Actor
    worker: bool


def _hash(token: str) -> str:
    # A token is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _authorise(db: sa.Connection, actor: Actor, action: str, holder: str, *, worker: bool = False) -> None:
    reason = "own token"
    if worker or holder != actor.name:
        reason = access.check(db, actor, Privilege.ADMINISTRATION, actor.workspace, action)
    access.record(db, actor, action, f"USER {holder}", reason)


def create(db: sa.Connection, actor: Actor, holder: str, *, worker: bool, seconds: float) -> str:
    _authorise(db, actor, "CREATE WORKER TOKEN" if worker else "CREATE TOKEN", holder, worker=worker)
    token_id, now = secrets.token_hex(6), time.time()
    token = f"carbon_{token_id}_{secrets.token_urlsafe(32)}"
    row = {"id": token_id, "hash": _hash(token), "worker": worker, "created_at": now, "expires_at": now + seconds}
    db.execute(tokens.insert(), row | {"principal_id": principals.get(db, actor.workspace, holder, "user").id})
    return token


def listing(db: sa.Connection, actor: Actor) -> list[tuple[str, str, bool, datetime, datetime]]:
    query = sa.select(tokens, principal_rows.c.name).join(principal_rows).order_by(tokens.c.created_at)
    query = query.where(principal_rows.c.workspace_id == actor.workspace.id)
    if not access.allows(db, actor, Privilege.ADMINISTRATION, actor.workspace):
        query = query.where(tokens.c.principal_id == actor.id)
    return [
        (row.id, row.name, row.worker, *(datetime.fromtimestamp(at, UTC) for at in (row.created_at, row.expires_at)))  # type: ignore[misc]
        for row in db.execute(query)
    ]


def revoke(db: sa.Connection, actor: Actor, token_id: str) -> None:
    for found, holder, *_ in listing(db, actor):
        if found == token_id:
            _authorise(db, actor, "REVOKE TOKEN", holder)
            db.execute(tokens.delete().where(tokens.c.id == token_id))
            return
    raise NotFoundError("You can see no token with that id.", "See `carbon token list`.")


def authenticate(db: sa.Connection, token: str) -> Bearer:
    row = db.execute(tokens.select().where(tokens.c.hash == _hash(token), tokens.c.expires_at > time.time())).first()
    actor = principals.actor_by_id(db, row.principal_id) if row else None
    if row is None or actor is None:
        raise DeniedError(
            "The token is missing, unknown, expired or revoked.", "Set CARBON_TOKEN to one from `carbon token create`."
        )
    return Bearer(actor, row.worker)
