"""The tables that are copied: TPC-H lineitem from its generator, and others that the origin makes from a seed."""

import tempfile
from pathlib import Path

from carbon_ingest_tests.support import tpch

SHAPES = {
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
    "tickets": (
        400_000,
        """i::int8 AS id, date '2020-01-01' + i / 300 AS opened, 'Cannot ' || substr(md5(i::text), 1, 5 + i % 20) AS title,
        (SELECT string_agg(substr(md5((i + n)::text), 1, 2 + (i + n) % 7), ' ')
         FROM generate_series(1, (exp(random() * 4.4) * CASE WHEN i % 200 = 0 THEN 30 ELSE 2 END)::int) n) AS body,
        (ARRAY['billing', 'login', 'ios', 'urgent', 'refund'])[1 + i % 4 : 1 + i % 4 + i % 3] AS tags,
        '10.0.0.0'::inet + (random() * 1e6)::int AS address, (random() * 9e4)::int * interval '1 s' AS waited,
        CASE WHEN i % 4 = 0 THEN decode(md5(i::text), 'hex') END AS signature, i % 9 > 0 AS closed""",
    ),
    # The reader has never been tuned on the next two. They are a check on its tuning.
    "profiles": (
        600_000,
        """md5(i::text)::uuid AS id, ('user' || i || '@mail.example')::varchar(254) AS email,
        (ARRAY['Zoë', 'José', '美咲', 'Олег', 'Ann'])[1 + i % 5] || ' ' || substr(md5(i::text), 9, 7) AS name,
        (ARRAY['DE', 'BR', 'JP', NULL])[1 + i % 4]::char(2) AS country, date '1950-01-01' + (random() * 2e4)::int AS born,
        (SELECT jsonb_object_agg('setting_' || n, (i * n) % 11) FROM generate_series(1, i % 24) n) AS settings,
        ARRAY(SELECT (i::int8 * n * 7919) % 600000 FROM generate_series(1, i % 12) n) AS follows,
        (random() * 500)::numeric(10, 2) AS credit, time '08:00' + i % 600 * interval '1 min' AS wakes""",
    ),
    "readings": (
        8_000_000,
        """(i % 5000)::int2 AS sensor, timestamptz '2025-01-01' + i / 5000 * interval '1 min' AS at,
        (20 + 5 * sin(i / 9e4) + random())::float4 AS value, (3 + random())::numeric(4, 3) AS volts""",
    ),
    "wide_300": (100_000, ", ".join(f"nullif((random() * {n + 1})::int, 0) AS c{n}" for n in range(300))),
    "wide_1000": (30_000, ", ".join(f"nullif((random() * {n + 1})::int, 0) AS c{n}" for n in range(1000))),
    "megabytes": (2_300, "i AS id, repeat('z', 1048576) AS body"),
}


def create(server, name, shape=None, scale=1.0):
    """Unless it exists."""
    with server.connect() as db, tempfile.TemporaryDirectory() as folder:
        if db.execute("SELECT to_regclass(%s)", [name]).fetchone()[0]:
            return
        if name == "lineitem":
            tpch.load_table(db, Path(folder), "lineitem", 0.5)
        elif name.endswith("_view"):
            create(server, name.removesuffix("_view"))
            db.execute(f"CREATE VIEW {name} AS TABLE {name.removesuffix('_view')}")
            return
        else:
            rows, columns = SHAPES[shape or name]
            db.execute(
                f"SELECT setseed(0.5); CREATE TABLE {name} AS SELECT {columns} FROM generate_series(1, {int(rows * scale)}) i"
            )
        db.execute(f"VACUUM ANALYZE {name}")
        db.execute("CHECKPOINT")
