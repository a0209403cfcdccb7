"""Connections: an address and the name of a credential, as a securable."""

from typing import Any

import sqlalchemy as sa
from pydantic import ValidationError

from carbon_ingest.control import access, credentials, registry, securables
from carbon_ingest.errors import NotFoundError, UsageError
from carbon_ingest.model.access import Actor, Kind, Privilege, Securable
from carbon_ingest.model.connection import ConnectionOptions
from carbon_ingest.model.names import quote


def get(db: sa.Connection, actor: Actor, name: str) -> Securable:
    return securables.get(db, actor.workspace, Kind.CONNECTION, name)


def bound(db: sa.Connection, connection_id: str, was_called: str) -> Securable:
    """The connection that a copy was made through. A new one of the same name does not inherit its copies."""
    if found := securables.by_id(db, connection_id):
        return found
    raise NotFoundError(
        f"The connection {quote(was_called)} that this copy reads through was dropped.",
        "Point the copy at another with ALTER TABLE ... SET QUERY, or ALTER SCHEMA ... SET CONNECTION.",
    )


def options_of(db: sa.Connection, connection_id: str) -> ConnectionOptions:
    options = securables.document(db, connection_id, ConnectionOptions)
    assert options is not None
    return options


def create(db: sa.Connection, actor: Actor, name: str, given: dict[str, Any]) -> None:
    action = "CREATE CONNECTION"
    reason = access.check(db, actor, Privilege.CREATE_CONNECTION, actor.workspace, action)
    try:
        options = ConnectionOptions(**given)
    except ValidationError as error:
        absent = ", ".join(str(each["loc"][0]) for each in error.errors())
        raise UsageError(f"The connection lacks the options: {absent}.", "Add them to OPTIONS (...).") from None
    _guard(db, actor, None, options, action)
    connection = securables.create(db, actor.workspace, Kind.CONNECTION, name, actor.id)
    securables.write(db, connection.id, options)
    access.record(db, actor, action, connection, reason)


def alter(db: sa.Connection, actor: Actor, name: str, changes: dict[str, Any]) -> None:
    connection = get(db, actor, name)
    access.require(db, actor, Privilege.MANAGE_CONNECTION, connection, "ALTER CONNECTION")
    before = options_of(db, connection.id)
    after = before.but(**changes)
    _guard(db, actor, before, after, "ALTER CONNECTION")
    if after.auto_copy != before.auto_copy:
        access.check(db, actor, Privilege.OWNERSHIP, connection, "ALTER CONNECTION")
    securables.write(db, connection.id, after)


def _guard(
    db: sa.Connection, actor: Actor, before: ConnectionOptions | None, after: ConnectionOptions, action: str
) -> None:
    """Whoever chooses where a password is sent can read it, so that choice is its owner's."""
    if before and before.route == after.route:
        return
    access.check(
        db, actor, Privilege.OWNERSHIP, credentials.get(db, actor.workspace, after.credential).securable, action
    )
    if after.allow_trust:
        # Such a connection logs in on the strength of this machine's address or account.
        access.check(db, actor, Privilege.ADMINISTRATION, actor.workspace, action)


def rename(db: sa.Connection, connection: Securable, name: str) -> None:
    """Copies follow the id. The name that they show follows too, so that their statements still run."""
    workspace = connection.parent
    assert workspace is not None
    securables.move(db, connection, workspace, name)
    for item in registry.in_workspace(db, workspace).values():
        source = item.definition and item.definition.source
        if item.definition and source and source.connection_id == connection.id and not source.foreign_table_id:
            registry.change(db, item.id, definition=item.definition.but(source=source.but(connection=name)))
    for schema, copy in registry.schema_copies(db, workspace).items():
        if copy.connection_id == connection.id:
            securables.write(db, schema.id, copy.but(connection=name))
