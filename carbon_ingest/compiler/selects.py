"""One SELECT: from its FROM to its select list, with DISTINCT, ORDER BY and LIMIT."""

from collections.abc import Sequence
from dataclasses import replace

from carbon_ingest.compiler import casts, grouping, ordering, predicates, sources
from carbon_ingest.compiler.comparisons import is_own_key, key_of
from carbon_ingest.compiler.expressions import expanded
from carbon_ingest.compiler.fragments import NOTHING, Expr, Fact, Sql, joined, paired, sql, typed
from carbon_ingest.compiler.nodes import Fields, Node, is_star, output_name, whole_number, words
from carbon_ingest.compiler.refusals import failed, unsupported
from carbon_ingest.compiler.scopes import GROUPS, Compilation, Named, Relation, Scope, Use, outputs
from carbon_ingest.compiler.types import INT8
from carbon_ingest.model.names import quote


def clause(word: str, parts: Sequence[Sql], separator: str = ", ") -> Sql:
    return sql(t" {word} {joined(parts, separator)}") if parts else NOTHING


def select_list(values: Sequence[Sql]) -> list[Sql]:
    """The names keep DuckDB from taking a column for an earlier one of the same list."""
    return [sql(t"{value} AS c{index}") for index, value in enumerate(values)]


def output_index(node: Node, columns: Sequence[Named], construct: str) -> int | None:
    """Which column of the result a bare name or a number stands for."""
    if "A_Const" in node:
        if not 1 <= (number := whole_number(node) or 0) <= len(columns):
            raise failed(f"a constant in {construct} must be the number of a column of the result")
        return number - 1
    name = words(node["ColumnRef"]["fields"]) if "ColumnRef" in node else []
    found = [index for index, (called, _) in enumerate(columns) if [called] == name]
    if len({columns[index][1].origin for index in found}) > 1:
        raise failed(f"{quote(name[0])} in {construct} is ambiguous")
    return found[0] if found else None


def _bound_target(scope: Scope, target: Fields) -> list[Named]:
    if (columns := expanded(scope, target["val"])) is not None:
        return columns
    name, value = output_name(target), scope.bind(target["val"])
    if name == "*" and "name" not in target and "SubLink" in target["val"]:
        name = scope.subquery(target["val"]["SubLink"]["subselect"]).columns[0][0]
    return [(name, value)]


def _grouping_sets(
    scope: Scope, fields: Fields, targets: list[Fields]
) -> tuple[list[grouping.GroupingSet], dict[int, str]]:
    """Also gives, for each target that is grouped by its name or number, the expression that it is."""
    rows, chosen = replace(scope.within("GROUP BY"), stage=scope.stage), dict[int, str]()

    def bind(node: Node) -> Expr:
        name = words(node["ColumnRef"]["fields"]) if "ColumnRef" in node else []
        if "A_Const" not in node and (len(name) != 1 or name[0] in dict(scope.columns)):
            return rows.bind(node)
        # Each target stands in for itself by its place in the list, so that only the chosen one is compiled here.
        listed = [
            (place, column)
            for place, target in enumerate(targets)
            for column in (expanded(rows, target["val"]) if is_star(target["val"]) else None)
            or [(output_name(target), Expr("", "", type=INT8))]
        ]
        if (index := output_index(node, [column for _, column in listed], "GROUP BY")) is None:
            return rows.bind(node)
        place, (_, value) = listed[index]
        if not is_star(targets[place]["val"]):
            value = casts.known(rows.bind(targets[place]["val"]))
            chosen[place] = value.origin
        return value

    return grouping.grouping_sets(fields.get("groupClause", []), bind, is_distinct="groupDistinct" in fields), chosen


def distinct(compilation: Compilation, relation: Relation) -> Relation:
    source, columns = outputs(compilation, relation)
    values = [casts.known(value) for _, value in columns]
    keys = [key_of(value, is_ordered=False) for value in values]
    how = NOTHING if all(map(is_own_key, values)) else sql(t"ON ({keys}) ")
    return replace(
        relation, sql=paired(t"SELECT DISTINCT {how}{values} FROM {source}", t"SELECT DISTINCT {keys} FROM {source}")
    )


def _count(scope: Scope, node: Node | None, word: str) -> Expr | None:
    value = node and casts.converted(
        replace(scope, sources=(), columns=()).within(word).bind(node), INT8, casts.Where.ASSIGNMENT
    )
    if value and value.each(Use):
        raise unsupported(f"{word} with a column of an outer query", "Filter on row_number() instead.")
    if value and value.is_constant and (value.value or 0) < 0:
        raise failed(f"{word} cannot be negative")
    return value if value and value.value is not None else None


def finished(
    scope: Scope, relation: Relation, fields: Fields, shown: int, sorted_by: list[int], distinct_on: list[int]
) -> Relation:
    """Sorts the rows and takes some of them. The columns after the first `shown` serve only for that."""
    limit, offset = _count(scope, fields.get("limitCount"), "LIMIT"), _count(scope, fields.get("limitOffset"), "OFFSET")
    if not (sorted_by or distinct_on or limit or offset):
        return relation
    source, columns = outputs(scope.compilation, relation)
    values = [casts.known(value) for _, value in columns]
    order = ordering.order_by(fields.get("sortClause", []), [values[index] for index in sorted_by])
    unique = (
        sql(t"DISTINCT ON ({[key_of(values[index], is_ordered=True) for index in distinct_on]}) ")
        if distinct_on
        else NOTHING
    )
    start = sql(t"SELECT {unique}{select_list(values[:shown])} FROM {source}")
    skip = clause("OFFSET", [offset] if offset else [])
    if fields.get("limitOption") != "LIMIT_OPTION_WITH_TIES":
        end = sql(t"{order}{clause('LIMIT', [limit] if limit else [])}{skip}")
        text = sql(t"{start}{end}")
        numbered = paired(
            t"SELECT {unique}{select_list(values[:shown])}, row_number() OVER ({order}) FROM {source}{end}", text
        )
        return Relation(
            text, relation.columns[:shown], numbered if sorted_by and Fact.VOLATILE not in order.facts else None
        )
    if distinct_on or limit is None:
        raise unsupported("WITH TIES with DISTINCT ON, or with a count of NULL,")
    tied = sql(t"{start} QUALIFY rank() OVER ({order}) <= {limit} + {offset or 0} AND {limit} > 0{order}{skip}")
    return Relation(paired(tied, tied, Fact.LOCAL), relation.columns[:shown])


def _placed(scope: Scope, nodes: list[Node], columns: list[Named], shown: int, construct: str) -> list[int]:
    """The column for each expression. One that is not selected is added."""
    indexes = []
    for node in nodes:
        if (index := output_index(node, columns[:shown], construct)) is None:
            value = scope.bind(node)
            index = next((at for at, (_, known) in enumerate(columns) if known.origin == value.origin), len(columns))
            columns += [("", value)][: index == len(columns)]
        indexes.append(index)
    return indexes


def _check_grouped(scope: Scope, values: Sequence[Sql]) -> None:
    if loose := [
        use.name for value in values for use in value.each(Use) if use.select == scope.select and use.source != GROUPS
    ]:
        raise failed(f"the column {quote(min(loose))} must be in GROUP BY, or inside an aggregate")


def _with_stage(rows: Sql, stage: list[Sql]) -> Sql:
    return sql(t" FROM (SELECT {[sql(t'*'), *stage] if rows.warehouse.startswith(' FROM') else stage}{rows})")


def _rows(
    scope: Scope, values: list[Expr], rows: Sql, having: list[Expr], sets: list[grouping.GroupingSet] | None
) -> Sql:
    """The SELECT before it is sorted. `sets` is None if it has no groups."""
    groups, listed = scope.groups, select_list(values)
    origin = sql(t"SELECT {listed}{rows}")
    if groups and sets is not None:
        _check_grouped(scope, [*values, *having])
        by = grouping.group_by(groups, sets)
        computed = [sql(t"{value} AS g{scope.select}_{index}") for index, value in enumerate(groups.computed.values())]
        origin = sql(t"{origin}{by}{clause('HAVING', having)}")
        rows = sql(t" FROM (SELECT {[*computed, sql(t'count(*)')]}{rows}{by}){clause('WHERE', having)}")
    if scope.stage:
        if joined(values).facts >= {Fact.WINDOW, Fact.RETURNS_SET}:
            raise unsupported("A window function beside a function that returns a set", "Move one to a subquery.")
        rows = _with_stage(rows, scope.stage)
    return paired(t"SELECT {listed}{rows}", origin)


def _note_limit(scope: Scope, fields: Fields, values: list[Expr], conditions: list[Expr]) -> None:
    table = scope.sources[0].table if len(scope.sources) == 1 else None
    limit = whole_number(fields.get("limitCount", {}))
    if table is None or limit is None or fields.keys() & {"sortClause", "distinctClause", "limitOffset"}:
        return
    if conditions == scope.compilation.conditions[table] and not any(
        value.facts & {Fact.WINDOW, Fact.RETURNS_SET} for value in values
    ):
        scope.compilation.limits[table] = limit


def select(scope: Scope, fields: Fields) -> Relation:
    scope, items = sources.from_clause(scope, fields.get("fromClause", ()))
    conditions = sources.where_clause(scope, fields.get("whereClause"))
    targets = [node["ResTarget"] for node in fields.get("targetList", ())]
    grouped_sets = list[Sql]()
    sets, chosen = _grouping_sets(replace(scope, stage=grouped_sets), fields, targets)
    groups = grouping.groups_of(scope, sets)
    windows = {node["WindowDef"]["name"]: node["WindowDef"] for node in fields.get("windowClause", ())}
    scope = replace(scope, groups=groups, windows=windows, stage=[], clause="the select list")
    columns = list[Named]()
    for place, target in enumerate(targets):
        columns += (
            [(output_name(target), groups.values[chosen[place]])] if place in chosen else _bound_target(scope, target)
        )
    if not (shown := len(columns)):
        raise unsupported("A SELECT with no columns", "Select a constant.")
    of_groups = replace(scope, windows=None, stage=None, clause="HAVING")
    having = [predicates.condition(of_groups, fields["havingClause"], "HAVING")] if "havingClause" in fields else []
    sorted_by = _placed(
        scope, [sort["SortBy"]["node"] for sort in fields.get("sortClause", ())], columns, shown, "ORDER BY"
    )
    is_distinct = fields.get("distinctClause") == [{}]
    distinct_on = [] if is_distinct else _placed(scope, fields.get("distinctClause", []), columns, shown, "DISTINCT ON")
    if is_distinct and len(columns) > shown:
        raise failed("with SELECT DISTINCT, ORDER BY can use only what is selected")
    if distinct_on and not set(list(dict.fromkeys(sorted_by))[: len(set(distinct_on))]) <= set(distinct_on):
        raise failed("ORDER BY must start with the expressions of DISTINCT ON")
    values, is_grouped = (
        [casts.known(value) for _, value in columns],
        bool(groups.computed or having or "groupClause" in fields),
    )
    if not is_grouped:
        _note_limit(scope, fields, values, conditions)
    rows = sql(t"{clause('FROM', items)}{clause('WHERE', conditions, ' AND ')}")
    if grouped_sets:
        rows = _with_stage(rows, grouped_sets)
    if sorted_by and not is_distinct and Fact.RETURNS_SET in joined(values).facts:
        if distinct_on:
            raise unsupported("DISTINCT ON beside a function that returns a set", "Move the function to FROM.")
        # The values that one row gives stay in their order.
        number = typed(INT8, t"row_number() OVER ()", Fact.LOCAL)
        values, columns, sorted_by = [*values, number], [*columns, ("", number)], [*sorted_by, len(columns)]
        fields = fields | {"sortClause": [*fields["sortClause"], ordering.ASCENDING]}
    relation = Relation(_rows(scope, values, rows, having, sets if is_grouped else None), columns)
    relation = distinct(scope.compilation, relation) if is_distinct else relation
    return finished(scope, relation, fields, shown, sorted_by, distinct_on)
