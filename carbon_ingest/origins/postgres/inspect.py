"""Reads an origin's catalog. Every function runs in the caller's transaction."""

import re
from typing import Any

from psycopg.sql import SQL

from carbon_ingest.errors import NotFoundError, OriginError
from carbon_ingest.model.names import dotted, quote
from carbon_ingest.model.relation import ForeignKey, OriginColumn, TableInfo
from carbon_ingest.model.value import digest
from carbon_ingest.origins.postgres import fingerprint, login_settings
from carbon_ingest.origins.postgres.connection import OriginConnection
from carbon_ingest.origins.postgres.relation import Leaf, Relation
from carbon_ingest.origins.postgres.state import WHOLE_TABLE

_KINDS = {
    "r": "table",
    "p": "partitioned table",
    "v": "view",
    "m": "materialized view",
    "f": "foreign table",
}
_ROW_BYTES_GUESS = 100
_LOOSELY_EQUAL = {"citext", "numeric", "interval", "jsonb", "float4", "float8"}
_NEVER_EQUAL = {"json", "xml", "point", "polygon"}

_SCHEMAS = SQL("""SELECT nspname FROM pg_namespace
    WHERE nspname !~ '^pg_' AND nspname <> 'information_schema' AND has_schema_privilege(oid, 'USAGE') ORDER BY 1""")
# Measuring a table locks it for a moment. So for a table that DDL has locked or waits for, we use its last recorded
# size.
_LISTING = SQL("""
    WITH locked AS (SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND locktype = 'relation')
    SELECT c.relname, c.relkind, c.relispartition, c.relispopulated,
           CASE WHEN c.reltuples > 0 THEN c.reltuples::int8 END AS estimate,
           CASE WHEN c.relkind IN ('r', 'm', 'p') THEN (
               WITH RECURSIVE down(oid) AS (
                   SELECT c.oid UNION SELECT inhrelid FROM pg_inherits JOIN down ON inhparent = down.oid AND c.relkind = 'p')
               SELECT sum(CASE WHEN oid NOT IN (TABLE locked) THEN pg_table_size(oid)
                               ELSE (SELECT greatest(relpages, 0) * current_setting('block_size')::int8
                                     FROM pg_class WHERE oid = down.oid) END)::int8 FROM down)
           END AS size,
           ARRAY(WITH RECURSIVE up(oid) AS (SELECT c.oid UNION SELECT inhparent FROM pg_inherits JOIN up ON inhrelid = up.oid)
                 SELECT (SELECT relname::text FROM pg_class WHERE oid = up.oid) FROM up WHERE oid <> c.oid) AS parents,
           EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS has_columns
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = %s AND c.relkind IN ('r', 'p', 'v', 'm', 'f') ORDER BY 1""")
# The epoch includes the archiver's statistics, because a crash that the postmaster survives keeps its start time.
_RELATION = SQL("""
    SELECT c.oid, c.relkind, c.relispopulated, obj_description(c.oid, 'pg_class') AS comment, current_user AS login,
           has_schema_privilege(n.oid, 'USAGE') AS usable, has_table_privilege(c.oid, 'SELECT') AS readable,
           row_security_active(c.oid) AS row_security,
           c.relkind <> 'r' OR c.relhassubclass OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid) AS has_relatives,
           concat(pg_postmaster_start_time(), (pg_stat_get_archiver()).stats_reset, pg_is_in_recovery(),
                  (SELECT oid FROM pg_database WHERE datname = current_database())) AS epoch,
           current_setting('server_version_num')::int AS version, current_setting('server_encoding') AS encoding,
           EXISTS (SELECT FROM pg_seclabel WHERE objoid = c.oid) AS labelled,
           substring(version() FROM '-YB-|Greenplum|Cloudberry') AS distributed,
           (SELECT min(extname::text) FROM pg_extension WHERE extname IN ('citus', 'timescaledb')) AS own_storage
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = %s::text AND c.relname = %s::name AND c.relkind IN ('r', 'p', 'v', 'm', 'f')""")
_COLUMNS = SQL("""
    SELECT a.attname, a.attnum, a.atttypid, a.atttypmod, a.attgenerated,
           a.attnotnull AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = a.attrelid AND contype = 'n'
                                        AND conkey = ARRAY[a.attnum] AND NOT convalidated) AS attnotnull,
           format_type(a.atttypid, a.atttypmod) AS declared, col_description(a.attrelid, a.attnum) AS comment,
           has_column_privilege(a.attrelid, a.attnum, 'SELECT') AS readable,
           EXISTS (SELECT FROM pg_collation WHERE oid = a.attcollation AND NOT collisdeterministic) AS loose,
           (SELECT oid FROM pg_collation WHERE oid = a.attcollation AND collprovider <> 'd') AS own_collation,
           (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
            WHERE adrelid = a.attrelid AND adnum = a.attnum) AS given,
           (SELECT bool_and(s.seqcache = 1 AND s.seqincrement > 0 AND NOT s.seqcycle)
            FROM pg_depend d JOIN pg_sequence s ON s.seqrelid = d.objid
            WHERE (d.refclassid, d.refobjid, d.refobjsubid) = ('pg_class'::regclass, a.attrelid, a.attnum)) AS serial
    FROM pg_attribute a WHERE a.attrelid = %s AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum""")
_TYPES = SQL("""
    SELECT t.oid, t.typname, t.typnamespace = 'pg_catalog'::regnamespace AS built_in,
           t.typtype, t.typbasetype, t.typtypmod, t.typlen,
           (SELECT e.oid FROM pg_type e WHERE e.oid = t.typelem AND e.typarray = t.oid) AS element,
           EXISTS (SELECT FROM pg_cast WHERE (castsource, casttarget) = (t.oid, 25) AND castmethod = 'f') AS casts,
           ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder) AS labels,
           ARRAY(SELECT oid || ' ' || enumlabel FROM pg_enum WHERE enumtypid = t.oid
                 UNION ALL SELECT attnum || ' ' || atttypmod FROM pg_attribute
                 WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped ORDER BY 1) AS members,
           ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
                 UNION SELECT refobjid FROM pg_depend
                 WHERE (classid, objid, refclassid) = ('pg_type'::regclass, t.oid, 'pg_type'::regclass)
                 UNION SELECT unnest(array_remove(ARRAY[t.typbasetype, t.typelem], 0::oid)) ORDER BY 1) AS parts
    FROM pg_type t WHERE t.oid = ANY(%s::oid[])""")
_TREE = SQL("""
    WITH RECURSIVE tree(oid, parent, attached_by) AS (
        SELECT %s::oid, 0::oid, 0::int8
        UNION SELECT inhrelid, inhparent, i.xmin::text::int8 FROM pg_inherits i JOIN tree ON inhparent = tree.oid
        WHERE to_jsonb(i) ->> 'inhdetachpending' IS DISTINCT FROM 'true')
    SELECT c.oid, c.relfilenode, c.relname, (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace) AS nspname,
           tree.parent, tree.attached_by, c.relkind <> 'p' AS is_leaf,
           EXISTS (SELECT FROM pg_seclabel WHERE objoid = c.oid) AS labelled,
           c.reltuples, c.relpages, c.relam = (SELECT oid FROM pg_am WHERE amname = 'heap') AS heap,
           pg_relation_size(c.oid) / current_setting('block_size')::int AS pages,
           pg_relation_size(c.oid) + coalesce(pg_relation_size(nullif(c.reltoastrelid, 0)), 0) AS bytes,
           has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(c.relnamespace, 'USAGE')
               AND NOT row_security_active(c.oid) AS readable
    FROM tree, LATERAL (SELECT * FROM pg_class WHERE oid = tree.oid OFFSET 0) c
    WHERE c.relpersistence <> 't' ORDER BY c.oid""")
_BOUNDS = SQL("SELECT oid, pg_get_partition_constraintdef(oid) AS bounds FROM unnest(%s::oid[]) AS oid")
_KEYS = SQL("""
    SELECT k.contype, k.conkey, n.nspname, r.relname,
           ARRAY(SELECT attname::text FROM unnest(k.confkey) WITH ORDINALITY u(number, place)
                 JOIN pg_attribute ON (attrelid, attnum) = (k.confrelid, u.number) ORDER BY u.place) AS referenced
    FROM pg_constraint k LEFT JOIN pg_class r ON r.oid = k.confrelid LEFT JOIN pg_namespace n ON n.oid = r.relnamespace
    WHERE k.conrelid = %s AND k.contype IN ('p', 'f')
      AND NOT EXISTS (SELECT FROM pg_constraint p WHERE p.oid = k.conparentid AND p.conrelid = k.conrelid)
    ORDER BY k.conname""")
# Money is stored in the smallest unit of the database's currency, whatever one login's own lc_monetary says.
_MONEY_SCALE = SQL("""
    SELECT set_config('lc_monetary', CASE WHEN source NOT IN ('user', 'database user') THEN setting ELSE coalesce(
        (SELECT substr(entry, 13) FROM pg_db_role_setting s JOIN pg_database d ON d.oid = s.setdatabase,
         unnest(setconfig) entry WHERE setrole = 0 AND datname = current_database() AND entry ^@ 'lc_monetary='), 'C')
        END, true) AS locale, scale(0::money::numeric) AS scale FROM pg_settings WHERE name = 'lc_monetary'""")


def server(connection: OriginConnection) -> tuple[str, str]:
    """Returns the server's version and the login."""
    version, login = connection.rows(SQL("SELECT current_setting('server_version') AS version, current_user AS login"))[
        0
    ]
    return version, login


def schemas(connection: OriginConnection) -> list[str]:
    return [row.nspname for row in connection.rows(_SCHEMAS)]


def listing(connection: OriginConnection, schema: str) -> list[TableInfo]:
    rows = connection.rows(_LISTING, schema)
    if not rows and not connection.rows(SQL("SELECT oid FROM pg_namespace WHERE nspname = %s"), schema):
        raise NotFoundError(f"The origin has no schema {quote(schema)}.", "See SHOW SCHEMAS IN the connection.")
    return [TableInfo(row.relname, _KINDS[row.relkind], *row[2:]) for row in rows]


def column_names(connection: OriginConnection, schema: str, tables: list[str]) -> dict[str, list[str]]:
    query = SQL("""SELECT relname, ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid) AS names
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = %s AND relname = ANY(%s)""")
    return dict(connection.rows(query, schema, tables))


def no_such_table(connection: OriginConnection, schema: str, name: str) -> NotFoundError:
    alike = [table.name for table in listing(connection, schema) if table.name.lower() == name.lower()]
    hint = f"Did you mean {dotted(schema, alike[0])}?" if alike else "See SHOW TABLES IN the connection's schema."
    return NotFoundError(f"The origin has no table {dotted(schema, name)}.", hint)


def describe(connection: OriginConnection, schema: str, name: str, *, with_timeline: bool = False) -> Relation:
    """Reads all that a copy needs to know. The timeline takes another round trip, so it is read only if asked for."""
    found = connection.rows(_RELATION, schema, name)
    if not found:
        raise no_such_table(connection, schema, name)
    facts = found[0]
    attributes = connection.rows(_COLUMNS, facts.oid)
    if not facts.usable or not (facts.readable or any(attribute.readable for attribute in attributes)):
        grant = f"SELECT ON {dotted(schema, name)}" if facts.usable else f"USAGE ON SCHEMA {quote(schema)}"
        raise OriginError(
            f"The login {facts.login} may not read {dotted(schema, name)}.",
            f"At the origin, run: GRANT {grant} TO {quote(facts.login)}",
        )
    tree = connection.rows(_TREE, facts.oid) if facts.relkind in "rpm" else []
    heaps = [table for table in tree if table.is_leaf]
    has_children = facts.relkind == "r" and len(heaps) > 1
    # PostgreSQL does not enforce a parent's NOT NULL on a foreign table, or on a table that inherits from it.
    enforced = facts.relkind in "rp" and not has_children and all(heap.heap for heap in heaps)
    types = _types(connection, {attribute.atttypid for attribute in attributes})
    columns = tuple(_column(attribute, types, enforced) for attribute in attributes)
    names = {column.number: column.name for column in columns}
    keys = connection.rows(_KEYS, facts.oid)
    # Each partition may compute a virtual column in its own way.
    virtual = any(attribute.attgenerated == "v" for attribute in attributes)
    labelled = any(table.labelled for table in (facts, *tree))
    by_name = not (facts.row_security or virtual or labelled)
    tables = [table.oid for table in tree]
    sources = fingerprint.value_sources(connection, facts, types, tables, virtual=virtual, labelled=labelled)
    money = connection.rows(_MONEY_SCALE)[0] if any(kind.typname == "money" for kind in types.values()) else None
    settings = {"lc_monetary": money.locale} if money else {}
    rules = login_settings.rules_of(connection, facts.oid) if facts.relkind in "vf" or facts.row_security else None
    if rules and facts.relkind in "vf":
        sources[WHOLE_TABLE] = digest(sources.get(WHOLE_TABLE), rules.digest)
    if as_login := bool(rules and rules.need_login_settings):
        # Partitions are pruned as a statement starts, which is before it has switched to the login's settings.
        connection.set_locally(settings := settings | {"enable_partition_pruning": "off"})
    timeline, durable_xid = fingerprint.timeline(connection, facts.epoch) if with_timeline else (None, None)
    leaves = _leaves(connection, tree, facts, by_name=by_name)
    return Relation(
        id=facts.oid,
        schema_name=schema,
        name=name,
        kind=_KINDS[facts.relkind],
        columns=columns,
        comment=facts.comment,
        primary_key=next((tuple(names[number] for number in key.conkey) for key in keys if key.contype == "p"), ()),
        foreign_keys=tuple(
            ForeignKey(
                columns=tuple(names[number] for number in key.conkey),
                references=dotted(key.nspname, key.relname),
                referenced_columns=key.referenced,
            )
            for key in keys
            if key.contype == "f"
        ),
        unreadable=tuple(attribute.attname for attribute in attributes if not attribute.readable),
        leaves=leaves,
        estimated_rows=sum(leaf.rows for leaf in leaves) if leaves else None,
        no_positions=_why_no_positions(facts, heaps),
        has_children=has_children,
        has_relatives=facts.has_relatives,
        lockable=facts.readable and facts.relkind in "rp",
        row_security=facts.row_security,
        populated=facts.relispopulated,
        epoch=digest(facts.epoch),
        timeline=timeline,
        durable_xid=durable_xid,
        value_sources=sources | ({"money": digest(money.locale)} if money else {}),
        alterable_types=tuple(oid for oid, kind in types.items() if kind.typtype in "ec"),
        loose_columns=_loose_columns(attributes, types),
        collations={attribute.attname: attribute.own_collation for attribute in attributes if attribute.own_collation},
        needs_login_settings=as_login,
        settings=settings,
        range_scans=facts.version >= 140000,
        encoding=facts.encoding,
        money_scale=money.scale if money else 2,
    )


def _why_no_positions(facts: Any, heaps: list[Any]) -> str | None:
    if facts.relkind in "vf":
        return f"a {_KINDS[facts.relkind]} does not tell when its rows were written"
    if not facts.readable:
        return "the login may read only some columns, and so not when rows were written"
    if facts.distributed:
        return "the server is a distributed database, which does not keep a table's rows in one file of pages"
    if facts.own_storage:
        return f"the {facts.own_storage} extension may keep rows outside the table's own pages"
    if not all(heap.heap for heap in heaps):
        return "some of its rows are in a foreign table or another storage engine"
    return None


def _leaves(connection: OriginConnection, tree: list[Any], facts: Any, *, by_name: bool) -> tuple[Leaf, ...]:
    """`by_name` is false if reading a partition directly might give other rows or values than reading it through its parent."""
    parents: dict[int, list[Any]] = {}
    for table in tree:
        parents.setdefault(table.oid, []).append(table)

    def attached(oid: int) -> dict[int, int]:
        line: dict[int, int] = {}
        for edge in parents[oid] if oid != facts.oid else ():
            line |= attached(edge.parent) | {oid: edge.attached_by}
        return line

    heaps = {table.oid: table for table in tree if table.is_leaf and table.heap}
    direct = {oid for oid, heap in heaps.items() if oid == facts.oid or (heap.readable and by_name)}
    # Asking for a partition's bounds locks it, so those that are not needed are not asked for.
    bounds = dict(connection.rows(_BOUNDS, sorted(heaps.keys() - direct))) if len(direct) < len(heaps) else {}
    return tuple(
        Leaf(
            oid=oid,
            file_node=heap.relfilenode,
            schema_name=heap.nspname,
            name=heap.relname,
            pages=heap.pages or 0,
            bytes=heap.bytes or 0,
            rows=_estimated_rows(heap),
            direct=oid in direct,
            constraint=bounds.get(oid),
            attached=attached(oid),
        )
        for oid, heap in heaps.items()
    )


def _estimated_rows(heap: Any) -> int:
    if heap.reltuples > 0 and heap.relpages > 0:
        return int(heap.reltuples / heap.relpages * (heap.pages or 0))
    return (heap.bytes or 0) // _ROW_BYTES_GUESS


def _types(connection: OriginConnection, wanted: set[int]) -> dict[int, Any]:
    """These types, and every type that they are made of."""
    types: dict[int, Any] = {}
    while wanted:
        found = connection.rows(_TYPES, sorted(wanted))
        types |= {row.oid: row for row in found}
        wanted = {part for row in found for part in row.parts} - types.keys()
    return types


def _parts(attribute: Any, types: dict[int, Any]) -> dict[int, Any]:
    """A column's type, and every type that it is made of."""
    found, waiting = {}, [attribute.atttypid]
    while waiting:
        if (part := waiting.pop()) not in found:
            found[part] = types[part]
            waiting += types[part].parts
    return found


def _loose_columns(attributes: list[Any], types: dict[int, Any]) -> dict[str, bool]:
    found = {}
    for attribute in attributes:
        names = {kind.typname for kind in _parts(attribute, types).values() if kind.typtype != "d"}
        is_padded = names == {"bpchar"} and attribute.atttypmod < 0
        if (attribute.loose or is_padded or names & _LOOSELY_EQUAL) and not names & _NEVER_EQUAL:
            found[attribute.attname] = names == {"citext"}
    return found


def _column(attribute: Any, types: dict[int, Any], enforced: bool) -> OriginColumn:
    kind, modifier, arrays = types[attribute.atttypid], attribute.atttypmod, 0
    while kind.typbasetype or kind.element:
        arrays += not kind.typbasetype
        modifier = modifier if modifier >= 0 else kind.typtypmod
        kind = types[kind.typbasetype or kind.element]
    made_of = {oid: (kind.typname, kind.members, kind.parts) for oid, kind in _parts(attribute, types).items()}
    by_clock = re.fullmatch(r"(now|\w+_timestamp)\(\)|(CURRENT_|LOCAL)TIMESTAMP", attribute.given or "")
    return OriginColumn(
        name=attribute.attname,
        number=attribute.attnum,
        declared=attribute.declared,
        base=kind.typname if kind.built_in and arrays < 2 else "",
        modifier=modifier,
        is_array=arrays == 1,
        fixed_size=kind.typlen > 0 and not arrays,
        casts_to_text=kind.casts,
        signature=digest(sorted(made_of.items()), modifier, attribute.attgenerated and attribute.given),
        prints_names=any(re.fullmatch(r"reg\w+|aclitem", name) for name, *_ in made_of.values()),
        type_name="" if kind.built_in and arrays < 2 else kind.typname + "[]" * (arrays > 1),
        labels=tuple(kind.labels) if arrays < 2 else (),
        loosely_equal=attribute.loose,
        not_null=attribute.attnotnull and enforced,
        comment=attribute.comment,
        stamped_by="sequence" if attribute.serial else "clock" if by_clock else None,
    )
