CREATE TABLE people (
    id int PRIMARY KEY, name text, email citext, team char(6), rank level, boss int, pay numeric(10, 2), share numeric,
    born date, seen timestamptz, away interval, tags text[], scores int[], doc jsonb, ip inet, ratio real, mac macaddr
);
INSERT INTO people VALUES
    (1, 'Ann', 'Ann@X.example', 'red', 'high', NULL, 5200.50, 0.2, '1980-02-29', '2024-03-10 07:30Z', '9 days',
     '{a,b}', '{3,1,2}', '{"a": 10, "k": [1, 2], "amt": 12345678901234567.89}', '10.0.0.10', 0.1, '08:00:2b:01:02:03'),
    (2, 'bob', 'BOB@x.example', 'red', 'low', 1, 1999.99, 1.5, '1990-12-31', '2024-11-03 05:30Z', '1 mon',
     '{b,NULL}', '{5}', '{"a": 10.0}', '10.0.0.9', 2.5, NULL),
    (3, 'Émile', 'bob@x.example', 'blue', 'medium', 1, 1999.99, 100, '2001-01-01', '2023-12-31 23:59:59.5Z', '30 days',
     '{}', '{}', '{"b": {"c": "d"}, "k": null}', '9.0.0.1/8', 'NaN', NULL),
    (4, 'Zoë', NULL, 'blue', 'medium', 3, NULL, 0.000001, NULL, NULL, '100 hours', NULL, NULL, '[1, "two"]', '::1', NULL, NULL),
    (5, 'ann', 'z@x.example', NULL, NULL, 3, -10, NULL, '1980-02-29', '2024-01-01Z', NULL, '{a}', '{5,NULL}', NULL, NULL, -1, NULL);
CREATE TABLE sales (id bigint PRIMARY KEY, person int, day date, amount numeric(12, 2), units smallint, region varchar(10));
INSERT INTO sales SELECT i, nullif(i % 7, 0), date '2024-01-25' + i * i % 45, nullif(i * 37 % 101, 10) * 1.25 - 20, i % 5,
    (ARRAY['north', 'South', 'east', NULL])[1 + i % 4] FROM generate_series(1, 40) i
