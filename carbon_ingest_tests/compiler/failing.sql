-- Each line is an error on a copy and at an origin, with the words after the arrow. A line that starts with ! has an
-- answer in PostgreSQL, and is refused. The others are errors there too.
SELECT nmae FROM @people => no column nmae. Did you mean name
SELECT p.payy FROM @people p => p has no column payy. Did you mean pay
SELECT q.id FROM @people p => no table or alias q
SELECT id FROM @people, @sales => id is ambiguous
SELECT 1 FROM @people, @people => given to two tables
SELECT no_such(id) FROM @people => function no_such(integer) is not supported
SELECT lenght(name) FROM @people => Did you mean length
SELECT ifnull(boss, 0) FROM @people => Use coalesce
SELECT name + 1 FROM @people => operator text + integer
SELECT id FROM @people WHERE name = 1 => text and integer
SELECT id FROM @people WHERE id => WHERE takes a boolean
SELECT round(ratio, 2) FROM @people => round(real, integer)
SELECT CASE WHEN true THEN id ELSE name END FROM @people => CASE cannot match
SELECT id FROM @people UNION SELECT name FROM @people => UNION cannot match
SELECT name, count(*) FROM @people GROUP BY team => name must be in GROUP BY
SELECT id FROM @people WHERE count(*) > 1 => count is not allowed in WHERE
SELECT sum(count(*)) FROM @people => not allowed in an aggregate
SELECT rank() FROM @people => takes OVER
SELECT DISTINCT team FROM @people ORDER BY id => only what is selected
SELECT DISTINCT ON (team) id FROM @people ORDER BY id => must start with
SELECT id FROM @people ORDER BY 2 => number of a column
SELECT id FROM @people LIMIT -1 => cannot be negative
SELECT (SELECT id FROM @people) => more than one row
SELECT 1 / (id - 1) FROM @people => division by zero
SELECT pay / (id - 1) FROM @people => division by zero
SELECT id * 2147483647 FROM @people => integer out of range
SELECT units * 20000::smallint FROM @sales => smallint out of range
SELECT pay::numeric(4, 2) FROM @people => numeric field overflow
SELECT name::int FROM @people => invalid input for type integer
SELECT '1.5'::int => invalid input for type integer
SELECT id FROM @people WHERE born = '2023-02-30' => out of range
SELECT id FROM @people WHERE rank = 'highest' => enum level
SELECT born::int FROM @people => date cannot be cast to integer
SELECT doc::json = doc::json FROM @people => json cannot be compared
SELECT seen AT TIME ZONE 'Mars' FROM @people => time zone is not known
SELECT name ~ '(' FROM @people => regular expression is not valid
SELECT 1 FROM @people WHERE unnest(tags) = 'a' => returns a set
SELECT $1 => cannot have parameters
!SELECT id FROM @people ORDER BY mac => type macaddr is not supported. Cast them to text
!SELECT name COLLATE "en-x-icu" FROM @people => collation en-x-icu
!SELECT upper(name COLLATE "C") FROM @people => COLLATE "C" with upper
!SELECT ARRAY[scores, scores] FROM @people WHERE id = 1 => array of arrays
!SELECT jsonb_path_query(doc, '$.a') FROM @people => jsonb_path_query(jsonb, unknown) is not supported. Use ->
!SELECT name::tsvector FROM @people => type tsvector
!SELECT translate(email, 'B', '') FROM @people => translate of a citext
!SELECT id FROM @people TABLESAMPLE SYSTEM (10) => TABLESAMPLE
!SELECT date_trunc(CASE WHEN id > 1 THEN 'day' END, seen) FROM @people => not a constant
!SELECT extract(year FROM coalesce(born, 'infinity')) FROM @people => infinite date
!SELECT coalesce(born, 'infinity') FROM @people => infinit
!SELECT current_setting('port') => current_setting(unknown) is not supported
!SELECT regexp_replace(name, 'a.*?b+', '') FROM @people => lazy quantifiers
SELECT sum(boss + 2147483647) FROM @people => integer out of range
SELECT * FROM jsonb_to_record() AS x (a int) => takes one argument
SELECT '1'::"interval"(1) => precision
SELECT 1 FROM @people a JOIN @people b USING (id, id) => is repeated
!SELECT regexp_match(name, '(?:(a)|(n))*') FROM @people => groups could divide the match
!SELECT DISTINCT ON (id) id, unnest(scores) FROM @people ORDER BY id => DISTINCT ON beside
!SELECT (SELECT now() + a.away) FROM (SELECT away FROM @people) a => computed interval of an outer query
!SELECT upper(n) FROM (SELECT name COLLATE "C" AS n FROM @people) t => COLLATE "C" with upper
SELECT coalesce(boss, (SELECT id FROM @sales)) FROM @people => more than one row
