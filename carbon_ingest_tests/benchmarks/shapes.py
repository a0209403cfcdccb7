"""The tables that are copied. Each is made by the origin, from a seed, with about `{rows}` rows."""

SHAPES = {
    "lineitem": (
        3_000_000,
        """(i / 4)::int8 AS l_orderkey, (random() * 2e5)::int AS l_partkey, (random() * 1e4)::int AS l_suppkey,
        i % 4 AS l_linenumber, (1 + floor(random() * 50))::numeric(15, 2) AS l_quantity,
        (random() * 1e5)::numeric(15, 2) AS l_extendedprice, (floor(random() * 11) / 100)::numeric(15, 2) AS l_discount,
        (floor(random() * 9) / 100)::numeric(15, 2) AS l_tax, (ARRAY['A', 'N', 'R'])[1 + i % 3]::char(1) AS l_returnflag,
        (ARRAY['F', 'O'])[1 + i % 2]::char(1) AS l_linestatus, date '1992-01-01' + (random() * 2500)::int AS l_shipdate,
        date '1992-01-01' + (random() * 2500)::int AS l_commitdate,
        date '1992-01-01' + (random() * 2500)::int AS l_receiptdate,
        (ARRAY['DELIVER IN PERSON', 'COLLECT COD', 'NONE'])[1 + floor(random() * 3)]::char(25) AS l_shipinstruct,
        (ARRAY['AIR', 'MAIL', 'SHIP', 'TRUCK', 'RAIL'])[1 + floor(random() * 5)]::char(10) AS l_shipmode,
        substr(md5(i::text), 1, 10 + i % 22)::varchar(44) AS l_comment""",
    ),
    "events": (
        2_000_000,
        """md5(i::text)::uuid AS id, (random() * 1e6)::int8 AS user_id,
        timestamptz '2024-01-01' + i * interval '1.7 s' AS at, (ARRAY['view', 'click', 'buy'])[1 + i % 3] AS kind,
        'https://shop.example/products/' || (random() * 1e5)::int || '?from=' || substr(md5(i::text), 1, 8) AS url,
        jsonb_build_object('session', substr(md5((i / 9)::text), 1, 12), 'depth', i % 17, 'mobile', i % 2 = 0) AS details""",
    ),
    "trips": (
        3_000_000,
        """i::int8 AS id, (1 + i % 3)::int2 AS vendor, timestamp '2024-01-01' + i * interval '3 s' AS began,
        timestamp '2024-01-01' + (i * 3 + random() * 2000)::int * interval '1 s' AS ended,
        nullif((random() * 6)::int, 0) AS passengers, round((random() * 20)::numeric, 2)::float8 AS distance,
        (random() * 260)::int AS zone_from, (random() * 260)::int AS zone_to,
        round((random() * 80)::numeric, 1)::float8 AS fare,
        CASE WHEN random() < 0.6 THEN round((random() * 9)::numeric, 2)::float8 END AS tip,
        CASE WHEN random() < 0.1 THEN 6.55::float8 END AS tolls, CASE WHEN i % 20 > 0 THEN i % 7 = 0 END AS shared""",
    ),
    "ledger": (
        2_000_000,
        """i AS id, round((random() * 1e4)::numeric, i % 5) AS amount,
        CASE WHEN i % 3 = 0 THEN round(random()::numeric, 6) END AS rate,
        CASE WHEN i % 5 = 0 THEN (i % 1000)::numeric END AS fee, CASE WHEN i % 2 = 0 THEN i * 0.01 END AS balance""",
    ),
    "wide_300": (100_000, ", ".join(f"nullif((random() * {n + 1})::int, 0) AS c{n}" for n in range(300))),
    "wide_1000": (30_000, ", ".join(f"nullif((random() * {n + 1})::int, 0) AS c{n}" for n in range(1000))),
    "megabytes": (2_300, "i AS id, repeat('z', 1048576) AS body"),
}


def create(server, name, shape=None, scale=1.0):
    rows, columns = SHAPES[shape or name]
    series = f"generate_series(1, {int(rows * scale)}) i"
    server.execute(f"SELECT setseed(0.5); CREATE TABLE IF NOT EXISTS {name} AS SELECT {columns} FROM {series}")
    server.execute(f"VACUUM ANALYZE {name}")
