"""A whole query or subquery: WITH, VALUES, and UNION, INTERSECT and EXCEPT."""

from collections.abc import Sequence
from dataclasses import replace

from carbon_ingest.compiler import casts, common_types, selects
from carbon_ingest.compiler.comparisons import NOT_DISTINCT, all_of, compare, is_own_key
from carbon_ingest.compiler.fragments import NOTHING, Expr, Fact, Sql, paired, sql
from carbon_ingest.compiler.nodes import Fields, items, walk, words
from carbon_ingest.compiler.refusals import failed, unsupported
from carbon_ingest.compiler.scopes import Named, Relation, Scope, Use, outputs

_OWN_FACTS = (Fact.SUBQUERY, Fact.WINDOW, Fact.RETURNS_SET)


def _described(names: Sequence[str], values: Sequence[Expr]) -> list[Named]:
    return [
        (name, Expr("", str(index), type=value.type))
        for index, (name, value) in enumerate(zip(names, values, strict=True))
    ]


def _values(scope: Scope, fields: Fields) -> Relation:
    rows = [[scope.within("VALUES").bind(node) for node in items(row)] for row in fields["valuesLists"]]
    if len(set(map(len, rows))) > 1:
        raise failed("the rows of VALUES differ in length")
    columns = [common_types.unified(column, "VALUES", is_exact=scope.is_exact) for column in zip(*rows, strict=True)]
    listed = [sql(t"({row})") for row in zip(*columns, strict=True)]
    names = [f"column{number}" for number in range(1, len(columns) + 1)]
    return Relation(sql(t"VALUES {listed}"), _described(names, [column[0] for column in columns]))


def _selecting(values: Sequence[Expr], source: Sql) -> Sql:
    return sql(t"SELECT {selects.select_list(values)} FROM {source}")


def _check_widths(word: str, left: Relation, right: Relation) -> None:
    if len(left.columns) != len(right.columns):
        raise failed(f"the two sides of {word} have different numbers of columns")


def _combined(scope: Scope, fields: Fields) -> Relation:
    word, keeps_all = fields["op"].removeprefix("SETOP_"), fields.get("all", False)
    left, right = query(scope, fields["larg"]), query(scope, fields["rarg"])
    _check_widths(word, left, right)
    (first, ours), (second, theirs) = outputs(scope.compilation, left), outputs(scope.compilation, right)
    pairs = [
        common_types.unified([a, b], word, is_exact=scope.is_exact) for (_, a), (_, b) in zip(ours, theirs, strict=True)
    ]
    top, bottom = ([pair[side] for pair in pairs] for side in (0, 1))
    columns = _described([name for name, _ in ours], top)
    if (word == "UNION" and keeps_all) or all(map(is_own_key, top)):
        return Relation(
            sql(t"({_selecting(top, first)}) {word}{' ALL' * keeps_all} ({_selecting(bottom, second)})"), columns
        )
    if keeps_all:
        kind = next(value.type for value in top if not is_own_key(value))
        raise unsupported(f"{word} ALL of the type {kind}", "Leave out ALL, or cast the column to text.")
    if word == "UNION":
        text = sql(t"({_selecting(top, first)}) UNION ALL ({_selecting(bottom, second)})")
    else:
        is_same = all_of([compare(NOT_DISTINCT, *pair, is_exact=scope.is_exact) for pair in pairs])
        text = sql(
            t"{_selecting(top, first)} WHERE {'NOT ' * (word == 'EXCEPT')}EXISTS (SELECT 1 FROM {second} WHERE {is_same})"
        )
        text = paired(text, text, Fact.LOCAL)
    return selects.distinct(scope.compilation, Relation(text, columns))


def _unlimited(value: Expr) -> Expr:
    """A recursion can outgrow the length or the digits that its first rows have."""
    value = casts.known(value)
    return common_types.held_like(value, value.type.plain)


def _named(cte: Fields, columns: Sequence[Named], name: str) -> Relation:
    """What a FROM reads when it names the CTE."""
    renamed = words(cte.get("aliascolnames"))
    if len(renamed) > len(columns):
        raise failed(f"a CTE names {len(renamed)} columns, where there are {len(columns)}")
    names = [*renamed, *(called for called, _ in columns[len(renamed) :])]
    return Relation(sql(t"SELECT * FROM {name}"), list(zip(names, (value for _, value in columns), strict=True)))


def _recursive(scope: Scope, cte: Fields, name: str) -> Relation:
    fields = cte["ctequery"]["SelectStmt"]
    if fields.get("op") != "SETOP_UNION" or fields.keys() & {"sortClause", "limitCount", "limitOffset", "withClause"}:
        raise failed("a recursive CTE is a first query, then UNION or UNION ALL, then a query that uses the CTE")
    start = query(scope, fields["larg"])
    first, columns = outputs(scope.compilation, start)
    top = [_unlimited(value) for _, value in columns]
    described = _described([called for called, _ in columns], top)
    step = query(replace(scope, ctes={**scope.ctes, cte["ctename"]: _named(cte, described, name)}), fields["rarg"])
    _check_widths("UNION", start, step)
    second, following = outputs(scope.compilation, step)
    bottom = []
    for model, (_, value) in zip(top, following, strict=True):
        if not common_types.common_type([model.type, value.type], "UNION").is_same(model.type):
            raise failed(
                f"a recursive CTE's column is {model.type} at first, and then {value.type}",
                "Cast it in the first query.",
            )
        bottom.append(common_types.held_like(casts.converted(value, model.type), model.type))
    if not fields.get("all") and not all(map(is_own_key, top)):
        raise unsupported(
            "A recursive UNION of numerics, or of values that are not compared as they are stored,", "Use UNION ALL."
        )
    text = sql(t"{_selecting(top, first)} UNION{' ALL' * ('all' in fields)} {_selecting(bottom, second)}")
    return Relation(paired(text, text, Fact.LOCAL), described)


def with_clause(scope: Scope, written: Fields | None) -> tuple[Scope, Sql]:
    """Each CTE gets a name of our own, so that an engine never looks up one that a user wrote."""
    definitions, is_recursive = [], False
    for cte in (node["CommonTableExpr"] for node in (written or {}).get("ctes", ())):
        if cte.keys() & {"search_clause", "cycle_clause"}:
            raise unsupported("SEARCH or CYCLE", "Carry a path in an array, and test it with ANY.")
        if cte["ctename"] in scope.ctes:
            raise failed(f"two CTEs are called {cte['ctename']}")
        name = f"carbon_{next(scope.compilation.numbers)}"
        uses_itself = "recursive" in (written or {}) and any(
            node.get("relname") == cte["ctename"] and node["location"] not in scope.compilation.table_at
            for node in walk(cte["ctequery"])
        )
        relation = _recursive(scope, cte, name) if uses_itself else scope.subquery(cte["ctequery"])
        columns = ", ".join(f"c{index}" for index in range(len(relation.columns)))
        definitions.append(sql(t"{name} ({columns}) AS ({relation.numbered or relation.sql})"))
        named = _named(cte, relation.columns, name)
        scope = replace(
            scope,
            ctes={
                **scope.ctes,
                cte["ctename"]: replace(named, numbered=relation.numbered and named.sql),
            },
        )
        is_recursive |= uses_itself
    return scope, sql(t"WITH {'RECURSIVE ' * is_recursive}{definitions} ") if definitions else NOTHING


def _sorted_by_outputs(scope: Scope, relation: Relation, fields: Fields) -> Relation:
    indexes = [
        selects.output_index(sort["SortBy"]["node"], relation.columns, "ORDER BY")
        for sort in fields.get("sortClause", ())
    ]
    if None in indexes:
        raise failed("the ORDER BY of a set operation or of VALUES takes the names or numbers of its columns")
    return selects.finished(scope, relation, fields, len(relation.columns), [index or 0 for index in indexes], [])


def query(outer: Scope, fields: Fields) -> Relation:
    scope = Scope(outer.compilation, outer, next(outer.compilation.numbers))
    scope, ctes = with_clause(scope, fields.get("withClause"))
    if "valuesLists" in fields or "larg" in fields:
        relation = _sorted_by_outputs(scope, (_combined if "larg" in fields else _values)(scope, fields), fields)
    else:
        relation = selects.select(scope, fields)

    def whole(body: Sql) -> Sql:
        text = sql(t"{ctes}{body}")
        own = {*_OWN_FACTS, *(use for use in text.each(Use) if use.select == scope.select)}
        return replace(text, facts=text.facts - own)

    return Relation(whole(relation.sql), relation.columns, relation.numbered and whole(relation.numbered))
