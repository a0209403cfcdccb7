-- Each line has PostgreSQL's answer, on a copy and at an origin. One that starts with ~ has quotients or sums of floats.
-- Types
SELECT id FROM @people WHERE away > '30 days' ORDER BY id
SELECT id FROM @people WHERE away >= '30 days' AND away::interval < interval '1' year ORDER BY id
SELECT sum(away), avg(away), max(away) = '30 days', min(away), count(DISTINCT away) FROM @people
SELECT seen + away, born - away, away::text, -away, away * 2 FROM @people ORDER BY id
SELECT max(rank), min(rank), count(*) FILTER (WHERE rank >= 'medium') FROM @people
SELECT rank, count(*) FROM @people GROUP BY rank ORDER BY rank DESC
SELECT id, rank::text < 'low', rank = 'low'::level, rank IN ('low', 'high'), greatest(rank, 'medium') FROM @people ORDER BY id
SELECT id FROM @people WHERE email = 'bob@x.example' OR email LIKE 'ANN%' ORDER BY id
SELECT lower(email), count(*) FROM @people GROUP BY email ORDER BY email
SELECT a.id, b.id FROM @people a JOIN @people b USING (email) WHERE a.id < b.id
SELECT id FROM @people WHERE ip > '10.0.0.9' OR ip << '9.0.0.0/7' ORDER BY ip
SELECT id FROM @people WHERE doc = '{"a":10}'
SELECT doc ->> 'amt', doc ? 'k', doc @> '{"k": [1]}', doc #>> '{b,c}', jsonb_typeof(doc), doc -> 'b' ->> 'c', doc['k'][0] FROM @people ORDER BY id
SELECT id FROM @people WHERE ratio = '0.1' OR ratio = 2.5 ORDER BY id
SELECT count(*) FILTER (WHERE ratio = 0.1), count(*) FILTER (WHERE ratio IN (0.1, 9)) FROM @people
SELECT id FROM @people WHERE ratio > 1 ORDER BY ratio DESC
SELECT id FROM @people WHERE convert_to(name, 'UTF8') = '\x626f62'
SELECT team, length(team), team || '.', team LIKE 'red', team = 'red  ', team::text, coalesce(team, 'x'), concat(team, '.') FROM @people ORDER BY id
SELECT team, min(team), count(*) FROM @people WHERE team IN ('red', 'blue ') GROUP BY team ORDER BY team
SELECT team FROM @people UNION SELECT 'x' ORDER BY 1
SELECT mac, mac::text = '08:00:2b:01:02:03', mac IS NULL FROM @people ORDER BY id
SELECT name FROM @people WHERE name > 'Z' ORDER BY name
SELECT min(name), max(name), least(min(name), 'a') FROM @people
SELECT name COLLATE "C" < 'a' FROM @people ORDER BY name COLLATE "C"
-- Numerics
SELECT floor((share + 0.1) / 0.1), share::text, share * share, share * pay, share % 0.7 FROM @people ORDER BY id
SELECT avg(x) FROM (VALUES (9007199254740993), (9007199254740993)) t (x)
SELECT pay / 3, pay / 7.0, pay / 100, 1 / pay, pay / share, 10::numeric / 3, round(pay / 3, 2), (pay / 3)::text FROM @people ORDER BY id
~SELECT 1e-20 / pay, 1e25 / pay, pay / 3 * (pay / 7), pay / 3 / (share / 7) FROM @people ORDER BY id
SELECT avg(amount), sum(amount) / count(*), sum(amount * units), avg(units), sum(id), sum(id) / 2, sum(units) / 2, avg(amount)::text FROM @sales
SELECT coalesce(pay, 0)::text, (CASE WHEN id > 2 THEN 1.5 ELSE pay END)::text, (pay * 1.10)::text, pay::int, pay::numeric(8) FROM @people ORDER BY id
SELECT round(100.0 * count(*) FILTER (WHERE amount > 0) / count(*), 1) || '%' FROM @sales
~SELECT round(stddev(amount), 4), variance(units), round(sqrt(sum(amount)), 6), power(1.05, 10), 2 ^ 10 FROM @sales
SELECT 99999999999999999999999999999999999999 + id, 1e30 * pay * 1e30 > 0 FROM @people ORDER BY id
SELECT round(2.5::float8), round(2.5), 2.5::float8::int, 2.5::int, 7 / 2, -7 % 3, 1e3, .5, -2147483648, 2147483648, 0.1::float8::numeric
SELECT max(n), min(n), sum(n) FROM (SELECT (ARRAY[9, 10, 100])[id]::numeric(60, 5) FROM @people) t (n)
-- Comparison
SELECT id, (boss, pay) > (1, 2000), (boss, pay) = (1, NULL), (boss, pay) <> (3, 1), (boss, pay) IS NULL, (boss, pay) IS NOT NULL FROM @people ORDER BY id
SELECT id FROM @people WHERE (boss, team) IN ((1, 'red'), (3, 'blue')) ORDER BY id
SELECT id, (boss, rank) IN (SELECT boss, rank FROM @people WHERE id > 3), (id, boss) NOT IN (SELECT person, units FROM @sales) FROM @people ORDER BY id
SELECT id FROM @people WHERE (id, boss) IN (SELECT person, units FROM @sales) ORDER BY id
SELECT id, 5 <> ALL (scores), 5 = ANY (scores), id > ALL (scores), 'a' = ANY (tags), id = ANY ('{1,3}'), id <> ALL (ARRAY[boss, 2]) FROM @people ORDER BY id
SELECT id, name LIKE ANY (ARRAY['A%', '%b']), name NOT ILIKE ALL ('{a%,é%}'), name ~ ANY (tags), id = ANY (NULL), id = ANY ('{}') FROM @people ORDER BY id
SELECT id, pay BETWEEN SYMMETRIC 3000 AND 0, id NOT BETWEEN 2 AND 3, boss IS DISTINCT FROM 1, boss IS NOT DISTINCT FROM NULL FROM @people ORDER BY id
SELECT (pay > 0) IS TRUE, (pay > 0) IS NOT FALSE, (pay > 0) IS UNKNOWN, boss ISNULL, boss NOT IN (1, NULL), boss IN (id, 1, 7) FROM @people ORDER BY id
SELECT nullif(boss, 1), nullif(pay, 1999.99), nullif(id, 2.0), nullif(name, 'bob'), greatest(boss, id, 2.5), least(born, seen) FROM @people ORDER BY id
SELECT CASE boss WHEN 1 THEN 'one' WHEN 3 THEN 'three' END, CASE WHEN id > 1 THEN 1 / (id - 1) END FROM @people ORDER BY id
SELECT id FROM @sales WHERE units <> 0 AND 10 / units > 3 ORDER BY id
-- Strings and patterns
SELECT substring('abcdef', -1, 4), substring(name FROM 2 FOR 2), substring(name FROM '[a-z]+'), position('n' IN name), trim(BOTH 'A' FROM name) FROM @people ORDER BY id
SELECT format('%s', NULL), format('%s has %L', name, pay), overlay(name PLACING 'x' FROM 2), name || id, id || name, name || NULL FROM @people ORDER BY id
SELECT name SIMILAR TO '(A|b)%', name NOT SIMILAR TO '_o_', name LIKE 'A#n%' ESCAPE '#', E'a\tb', $$it's$$, U&'\00e9' FROM @people ORDER BY id
SELECT regexp_matches('a1b22', '([a-z])(\d+)', 'g')
SELECT id, m[1] FROM @people, regexp_matches(name, '(.)n') m ORDER BY id
SELECT name::varchar(2), name::char(5), pay::text, born::text, seen::text, tags::text, (id, name, NULL)::text, true::text, ratio::text FROM @people ORDER BY id
-- Dates
SELECT seen AT TIME ZONE 'UTC+3', seen AT TIME ZONE 'BST', born AT TIME ZONE 'America/New_York', seen AT TIME ZONE 'America/New_York' AT TIME ZONE 'Asia/Tokyo' FROM @people ORDER BY id
SELECT date_trunc('month', day)::date, extract(dow FROM min(day)), to_char(max(day), 'Mon DD') FROM @sales GROUP BY 1 ORDER BY 1
SELECT extract(year FROM born), extract(epoch FROM seen - born), date(seen), age(seen, born), born + 1, born - '1980-01-01' FROM @people ORDER BY id
SELECT interval '1' day, interval '1-2' year to month, interval '1 2:03:04.5' day to minute, interval '90' minute, '1.2345 s'::interval(2), make_interval(days => 3)
SELECT id FROM @people WHERE coalesce(born, 'infinity') > '2000-01-01' AND seen < 'infinity' ORDER BY id
SELECT now() > '2024-01-01', current_date = now()::date, localtimestamp(0) <= now() + interval '1 s', 'today'::date = current_date, age(current_date)
SELECT (born, born + 10) OVERLAPS ('1980-03-01', '1980-03-05'), seen::timestamp(0), seen::time FROM @people ORDER BY id
SELECT count(*) FROM @sales WHERE day >= date '2024-02-01' - interval '2 days' AND day < '2024-02-20 12:00'::timestamp
SELECT d::date, count(s.id) FROM generate_series('2024-01-25'::date, '2024-02-03', '1 day') d LEFT JOIN @sales s ON s.day = d GROUP BY 1 ORDER BY 1
-- Arrays and JSON
SELECT array_length('{}'::int[], 1), scores[1], scores[0], scores[-1], scores[2:], scores[:1], scores[0:9], scores || 7, tags || '{z}', ARRAY[id, boss], ARRAY[]::text[] FROM @people ORDER BY id
SELECT id, unnest(scores), unnest(tags) FROM @people ORDER BY 1, 2, 3
SELECT unnest(ARRAY[3, 1, 2]) / 2.0, generate_series(1, 4)
SELECT id, t.* FROM @people LEFT JOIN LATERAL unnest(scores, tags) WITH ORDINALITY t (s, tag, n) ON true ORDER BY id, n
SELECT ARRAY(SELECT x * 2 FROM unnest(scores) x ORDER BY x DESC), (SELECT string_agg(x, '-') FROM unnest(tags) x), (SELECT sum(x) FROM unnest(scores) x) FROM @people ORDER BY id
SELECT ARRAY(SELECT unnest(scores)), ARRAY(SELECT x + 1 FROM unnest(scores) x) FROM @people ORDER BY id
SELECT scores, count(*) FROM @people WHERE scores <> '{5}' GROUP BY 1 ORDER BY 1
SELECT e.key, e.value FROM @people, jsonb_each(doc) e WHERE jsonb_typeof(doc) = 'object' AND id = 1 ORDER BY 1
SELECT e.key FROM @people, jsonb_each(doc) e WHERE jsonb_typeof(doc) = 'object' ORDER BY 1
SELECT x, x.value ->> 0 FROM jsonb_array_elements('[[1], [2]]') x
SELECT row_to_json(s), to_jsonb(s), s::text FROM @sales s WHERE id < 3 ORDER BY id
SELECT json_agg(t ORDER BY id), jsonb_object_agg(name, pay), json_build_object('n', count(*), 'm', 1.50) FROM (SELECT id, name, pay FROM @people) t
SELECT * FROM jsonb_to_recordset('[{"a": 1, "b": "x"}, {"a": "2", "c": [1]}]') AS t (a int, b text, c jsonb)
SELECT (doc ->> 'a')::numeric + 1, (doc -> 'a')::int, (jsonb_each_text('{"a": 1}')).* FROM @people WHERE id < 3 ORDER BY id
-- Aggregates and groups
SELECT count(*), count(amount), count(DISTINCT region), count(DISTINCT (person, units)), sum(DISTINCT units), bool_or(amount < 0) FROM @sales
SELECT count(*), sum(amount), avg(amount), array_agg(id), string_agg(region, ','), json_agg(id), mode() WITHIN GROUP (ORDER BY id) FROM @sales WHERE false
SELECT person, string_agg(DISTINCT region, ', ' ORDER BY region DESC), array_agg(DISTINCT units), array_agg(amount ORDER BY day DESC, id) FROM @sales GROUP BY 1 ORDER BY 1
~SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY amount), percentile_disc(ARRAY[0.1, 0.9]) WITHIN GROUP (ORDER BY day DESC), mode() WITHIN GROUP (ORDER BY region) FROM @sales
SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY rank), mode() WITHIN GROUP (ORDER BY rank DESC) FILTER (WHERE id <> 3) FROM @people
SELECT region, person, sum(amount), grouping(region, person) FROM @sales GROUP BY ROLLUP (region, person) ORDER BY 4, 1, 2
SELECT rank, team, count(*) FROM @people GROUP BY CUBE (rank, team) HAVING count(*) > 1 ORDER BY 1, 2, 3
SELECT lower(email), boss, count(*) FROM @people GROUP BY GROUPING SETS ((email), (boss), ()) ORDER BY 1, 2, 3
SELECT units + 1 AS u, (units + 1) * 2, count(*) FROM @sales GROUP BY units + 1 ORDER BY u DESC
SELECT upper(region) AS r, count(*) n FROM @sales GROUP BY r HAVING sum(units) > 0 ORDER BY n, r
SELECT p.id, p.name, p.doc, sum(s.amount) FROM @people p JOIN @sales s ON s.person = p.id GROUP BY p.id ORDER BY p.name
SELECT 'all', 1 FROM @sales GROUP BY 1
SELECT 1 FROM @sales HAVING count(*) > 0
SELECT person, (SELECT name FROM @people p WHERE p.id = s.person), count(*) FROM @sales s GROUP BY person ORDER BY count(*), 1
SELECT (SELECT name FROM @people p WHERE p.id = s.person) AS who, count(*) FROM @sales s GROUP BY who ORDER BY who
-- Windows
SELECT id, sum(amount) OVER w, avg(amount) OVER (w ROWS 2 PRECEDING), rank() OVER (ORDER BY region), lag(amount, 1, 0) OVER w FROM @sales WINDOW w AS (PARTITION BY person ORDER BY id) ORDER BY id
SELECT id, count(*) OVER (ORDER BY day RANGE BETWEEN '3 days' PRECEDING AND CURRENT ROW), sum(units) OVER (ORDER BY units GROUPS 1 PRECEDING EXCLUDE TIES), count(*) OVER (ORDER BY amount DESC RANGE BETWEEN 5.5 PRECEDING AND 1 FOLLOWING) FROM @sales ORDER BY id
SELECT region, sum(amount) / sum(sum(amount)) OVER (), dense_rank() OVER (ORDER BY count(*) DESC) FROM @sales GROUP BY region ORDER BY region
SELECT id, max(rank) OVER (ORDER BY id DESC), count(*) OVER (PARTITION BY email), array_agg(name) OVER (ORDER BY id), sum(away) FILTER (WHERE id > 1) OVER () FROM @people ORDER BY id
-- Subqueries, joins and sets
SELECT DISTINCT ON (person) person, id FROM @sales ORDER BY person, day DESC, id
SELECT DISTINCT ON (email) id FROM @people ORDER BY email, id DESC
SELECT DISTINCT region FROM @sales ORDER BY region NULLS FIRST
SELECT count(*) FROM (SELECT DISTINCT away, doc IS NULL FROM @people) t
SELECT id FROM @people ORDER BY pay DESC NULLS LAST, id LIMIT 2 OFFSET 1
SELECT boss FROM @people ORDER BY boss FETCH FIRST 3 ROWS WITH TIES
SELECT id FROM @people ORDER BY id LIMIT ALL
SELECT id::text FROM @sales ORDER BY id LIMIT (SELECT 3)
SELECT name, s.* FROM @people p, LATERAL (SELECT id, amount FROM @sales WHERE person = p.id ORDER BY id DESC LIMIT 2) s ORDER BY 1, 2
SELECT name, s.id FROM @people p LEFT JOIN LATERAL (SELECT id FROM @sales WHERE person = p.boss ORDER BY id LIMIT 1) s ON true ORDER BY 1
SELECT id, pay > ALL (SELECT amount FROM @sales), rank >= ANY (SELECT rank FROM @people WHERE id > 2), boss NOT IN (SELECT person FROM @sales), EXISTS (SELECT FROM @sales WHERE person = p.boss) FROM @people p ORDER BY id
SELECT id, name, amount FROM @people FULL JOIN @sales USING (id) WHERE id < 8 ORDER BY id
SELECT * FROM (SELECT id, name FROM @people) a NATURAL JOIN (SELECT id, units FROM @sales) b ORDER BY 1
SELECT p.id, s.id FROM @sales s RIGHT JOIN @people p ON s.person = p.id AND s.id < 3 CROSS JOIN (SELECT 1) one WHERE s.id IS NULL ORDER BY 1
SELECT boss FROM @people UNION SELECT amount FROM @sales WHERE id < 3 UNION ALL SELECT NULL ORDER BY 1
SELECT person FROM @sales INTERSECT ALL SELECT boss FROM @people ORDER BY person DESC LIMIT 3
SELECT count(*) FROM (SELECT email FROM @people EXCEPT SELECT 'ANN@x.example') t
SELECT count(*) FROM (SELECT away FROM @people INTERSECT SELECT interval '720 hours') t
VALUES (1, 'a'), (2.5, NULL) ORDER BY 1 DESC
SELECT * FROM (VALUES ('2024-01-01'::date, 1), ('2024-02-01', 2)) AS t (day) ORDER BY 1
WITH a AS (SELECT id, 'x' AS k FROM @people), b (n) AS MATERIALIZED (SELECT count(*) FROM a) SELECT k, n FROM a, b WHERE id IN (SELECT n FROM b)
WITH RECURSIVE chain AS (SELECT id, name AS path, 0 AS depth, ARRAY[id] AS seen FROM @people WHERE boss IS NULL UNION ALL SELECT p.id, path || '/' || name, depth + 1, c.seen || p.id FROM @people p JOIN chain c ON p.boss = c.id) SELECT * FROM chain ORDER BY path
WITH RECURSIVE t (n, total) AS (VALUES (1, 1.0) UNION ALL SELECT n + 1, total * 1.05 FROM t WHERE n < 5) SELECT * FROM t ORDER BY n
WITH RECURSIVE t (n) AS (SELECT 1 UNION SELECT n % 3 + 1 FROM t) SELECT sum(n) FROM t
SELECT i, j FROM generate_series(1, 3) i, generate_series(i, 3, 2) j ORDER BY 1, 2
SELECT 1 AS "A", 2 AS a, count(*), 1 + 1, 'x'::text, coalesce(1), (SELECT 2 AS two), NULL, CASE WHEN true THEN 1 END
SELECT * FROM @people ORDER BY id
SELECT count(*), count(*) FILTER (WHERE a.* < b.*), ROW(1, ROW(2, NULL::int)) = ROW(1, ROW(2, NULL::int)) FROM @sales a JOIN @sales b ON a = b
SELECT id FROM @sales WHERE (person, units) > (SELECT boss, id FROM @people WHERE id = 4) ORDER BY id
SELECT regexp_match('Mrs Smith', '^(Mr|Mrs)(.*)$'), regexp_replace('abc', '(a|ab)(c|bc)', '\1-\2'), regexp_match('a,b', '(^|,)(b)(,|$)')
SELECT id, generate_series(1, 2) FROM @people ORDER BY id DESC LIMIT 3
SELECT unnest(tags) AS tag, count(*) FROM @people GROUP BY 1 ORDER BY 2 DESC, 1
SELECT upper(unnest(tags)), count(*) FROM @people GROUP BY unnest(tags) ORDER BY 1
SELECT id, (SELECT count(*) FROM @sales WHERE day < date '2024-02-01' + p.away) FROM @people p ORDER BY id
SELECT boss, (SELECT count(*) FROM @sales WHERE person = p.boss), min(upper(name)) FROM @people p GROUP BY boss ORDER BY 1
SELECT (SELECT name FROM @people p WHERE p.id = s.person), count(*) FROM @sales s GROUP BY (SELECT name FROM @people p WHERE p.id = s.person) ORDER BY 1
~SELECT avg(amount / units) FILTER (WHERE units > 0), sum(region::int) FILTER (WHERE region ~ '^[0-9]+$'), avg(amount) < 100000000000000 FROM @sales
SELECT pay / 1e-20, pay < 'Infinity', share < 1e20, round(ratio::numeric, 2), round((doc ->> 'amt')::numeric, 1) FROM @people ORDER BY id
SELECT count(*), max(t) FROM generate_series('2020-01-01'::timestamp, '2020-12-31', '1 hour') t
SELECT doc -> 'b' ->> 'c', doc -> 'k' ->> 1, doc -> 'a' -> 0 ->> 0, doc::json -> 'k' ->> 0, doc::json ->> 'a', doc -> 'b' ? 'c', jsonb_array_length(nullif(doc -> 'k', 'null')), doc @> '{"b": {}}' FROM @people ORDER BY id
SELECT regexp_replace(name, '(\w)(\w+)', '\2\1', 'gi'), regexp_replace(name, 'n*', '-', 'g'), substring(name FROM '^.(\w)'), name ~* '\yANN\y' FROM @people ORDER BY id
SELECT units > 0 AND 10 / units > 1, units > 0 AND 10 / units > 2, units = 0 OR 10 % units = 1 FROM @sales ORDER BY id
SELECT CASE WHEN jsonb_typeof(doc) = 'array' THEN ARRAY(SELECT jsonb_array_elements_text(doc)) END, coalesce(boss, (SELECT 10 / (p.id - 2))) FROM @people p ORDER BY id
SELECT coalesce(units, 1 / (id - id)), coalesce(units, 1 / (id - id)) + 1, coalesce(day, 1 + to_date(region, 'YYYY') + 1 + 1) FROM @sales ORDER BY id
SELECT p.id, json_agg(s ORDER BY s.id), count(s.*), bool_and(s IS NULL) FROM @people p LEFT JOIN @sales s ON s.id BETWEEN p.boss * 20 AND 21 GROUP BY 1 ORDER BY 1
SELECT ('x' || md5(name))::bit(64)::bigint, ('x' || md5(name))::bit(32)::int, ('x' || left(md5(name), 7))::bit(28)::int, split_part(email, '@', 2) FROM @people ORDER BY id
SELECT substring('foobar' SIMILAR '%#"o_b#"%' ESCAPE '#'), substring('foobar' FROM '#"o_b#"%' FOR '#'), 1e23::float8::text, 3e10::real::text, 1e300::float8::text
SELECT * FROM ROWS FROM (generate_series(1, 3), unnest(ARRAY['a'])) ORDER BY 1
SELECT CASE WHEN (SELECT count(*) FROM @people WHERE boss = p.id) < 2 THEN (SELECT name FROM @people WHERE boss = p.id) END, coalesce(id, (SELECT id FROM @sales)) FROM @people p ORDER BY id
SELECT md5(string_agg(i::text, ',')), (array_agg(i))[1] FROM (SELECT i FROM generate_series(1, 400000) i ORDER BY md5(i::text)) s
SELECT (SELECT json_agg(s) FROM (SELECT id FROM @sales WHERE person = p.id ORDER BY amount DESC, id LIMIT 4) s) FROM @people p ORDER BY id
WITH s AS (SELECT name FROM @people ORDER BY pay, id) SELECT string_agg(name, ''), (SELECT count(*) FROM s a, s b), (SELECT * FROM s LIMIT 1) FROM s
SELECT date_part('milliseconds', timestamp '1920-11-22 21:37:02.065269'), date_part('epoch', interval '-16 mons -16 days -0.000016 s')
