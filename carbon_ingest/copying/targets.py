"""Which tables an order is about."""

from fnmatch import fnmatchcase

from carbon_ingest.control import principals, registry, securables
from carbon_ingest.control.database import Db
from carbon_ingest.copying.plan import Outcome, Target
from carbon_ingest.copying.rights import definition_of, schema_copy_of
from carbon_ingest.errors import AlreadyExistsError, RefusedError
from carbon_ingest.model.access import Kind, Securable
from carbon_ingest.model.copy import CopyDefinition, Order, SchemaCopy, Source
from carbon_ingest.model.item import Item, State
from carbon_ingest.model.names import TableName, literal
from carbon_ingest.origin.inspect import Listed


def schema_of(db: Db, order: Order) -> Securable | None:
    return securables.find(
        db, securables.get(db, None, Kind.WORKSPACE, order.workspace), Kind.SCHEMA, order.schema_name
    )


def skipped(item: Item, note: str = "it already exists") -> Outcome:
    snapshot_id = item.published and item.published.snapshot_id
    return Outcome(table=item.table, status="skipped", item_id=item.id, snapshot_id=snapshot_id, note=note)


def already_there(order: Order, item: Item) -> Outcome:
    if order.if_not_exists or order.table is None:
        return skipped(item)
    raise exists(item)


def exists(item: Item) -> AlreadyExistsError:
    update = "REFRESH TABLE" if item.is_copy else "MERGE"
    return AlreadyExistsError(
        f"The table {item.table} already exists.", f"Use {update} to update it, or IF NOT EXISTS to leave it."
    )


def _refresh(order: Order, item: Item) -> Target:
    definition = definition_of(item)
    return Target(
        table=item.table, definition=definition, item_id=item.id, is_new=False, full=order.full, readers=order.readers
    )


def of_table(db: Db, order: Order) -> Target | Outcome:
    schema = schema_of(db, order)
    found = registry.find(db, schema, order.target.name) if schema else None
    item = found[1] if found and found[1].state is State.LIVE else None
    if order.definition is None:
        if item is None:
            raise securables.missing(schema, Kind.TABLE, order.target.name)
        return _refresh(order, item)
    if item:
        return already_there(order, item)
    return Target(table=order.target, definition=order.definition, schedule=order.schedule)


def schema_copy(db: Db, order: Order) -> SchemaCopy:
    """Until it is complete, running the statement again may change its patterns and options."""
    schema = schema_of(db, order)
    stored = schema_copy_of(db, schema) if schema else None
    copy = stored if stored and (stored.complete or order.schema_copy is None) else order.schema_copy
    assert copy is not None
    return copy


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def withheld(copy: SchemaCopy, table: str) -> dict[str, str]:
    """The column pattern of each 'table.column' in EXCLUDE that is about this table. Either name may have dots."""
    splits = ((each, each[:at], each[at + 1 :]) for each in copy.exclude for at, mark in enumerate(each) if mark == ".")
    return {pattern: columns for pattern, tables, columns in splits if _matches(table, (tables,))}


def _taken(copy: SchemaCopy, listed: Listed) -> bool:
    if _matches(listed.name, copy.exclude) or (copy.include and not _matches(listed.name, copy.include)):
        return False
    if listed.is_partition:
        return listed.name in copy.include
    return listed.kind not in ("view", "foreign table") or bool(copy.include)


def of_schema(db: Db, order: Order, copy: SchemaCopy, listing: list[Listed], reader: str) -> list[Target | Outcome]:
    schema = schema_of(db, order)
    existing = (
        {each.table.name: (table, each) for table, each in registry.in_schema(db, schema).items()} if schema else {}
    )
    reader_id = principals.actor(db, order.workspace, reader).id
    found: list[Target | Outcome] = []
    for listed in filter(lambda each: _taken(copy, each), listing):
        name = TableName(schema_name=order.schema_name, name=listed.name)
        source = Source(
            connection_id=copy.connection_id,
            connection=copy.connection,
            schema_name=copy.schema_name,
            table=listed.name,
        )
        table, item = existing.pop(listed.name, (None, None))
        if not listed.populated:
            found.append(Outcome(table=name, status="skipped", note="the materialized view has not been populated"))
        elif table is None or item is None or item.state is not State.LIVE:
            columns = tuple(withheld(copy, listed.name).values())
            found.append(
                Target(table=name, definition=CopyDefinition(source=source, options=copy.options, withheld=columns))
            )
        elif order.schema_copy:
            found.append(skipped(item))
        elif not item.belongs_to(copy) or table.owner_id != reader_id:
            found.append(skipped(item, "it has another source or owner, so it is refreshed on its own"))
        else:
            found.append(_refresh(order, item))
    left = [item for _, item in existing.values() if item.state is State.LIVE and item.belongs_to(copy)]
    return found + [skipped(item, "the origin no longer has it") for item in left]


def check_exclusions(copy: SchemaCopy, listing: list[Listed], columns: dict[str, list[str]]) -> None:
    """A misspelt column in EXCLUDE would send the real one to the warehouse."""
    for pattern in copy.exclude:
        if (
            "." not in pattern
            or any(mark in pattern for mark in "*?[")
            or any(each.name == pattern for each in listing)
        ):
            continue
        if not any(pattern == f"{table}.{column}" for table, names in columns.items() for column in names):
            raise RefusedError(
                f"EXCLUDE names {literal(pattern)}, and the origin has no such column.",
                "Write 'table.column' exactly as DESCRIBE shows them, letter case included.",
            )
