"""FROM: tables, subqueries, functions and joins."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from carbon_ingest.compiler import calls, casts, columns, common_types, predicates, types
from carbon_ingest.compiler.callbacks import in_python
from carbon_ingest.compiler.comparisons import all_of
from carbon_ingest.compiler.constants import constant
from carbon_ingest.compiler.expressions import refusal_of
from carbon_ingest.compiler.fragments import (
    Expr,
    Fact,
    Sql,
    for_each,
    paired,
    record,
    sql,
    typed,
)
from carbon_ingest.compiler.nodes import Fields, Node, conjuncts, has_subquery, items, opened, output_name, words
from carbon_ingest.compiler.refusals import failed, unsupported
from carbon_ingest.compiler.scopes import Named, Relation, Scope, Source, Use, outputs
from carbon_ingest.compiler.type_names import cast_as, type_named
from carbon_ingest.compiler.types import BOOL, INT8, TEXT, Type
from carbon_ingest.compiler.values import jsons
from carbon_ingest.model.names import quote

_TO_RECORDS = ("json_to_record", "jsonb_to_record", "json_to_recordset", "jsonb_to_recordset")


@dataclass(frozen=True)
class From:
    sql: Sql
    sources: Sequence[Source]
    columns: Sequence[Named]

    def seen_from(self, scope: Scope) -> Scope:
        sources = [*scope.sources, *self.sources]
        aliases = [source.alias for source in sources if source.alias]
        if repeated := next((alias for alias in aliases if aliases.count(alias) > 1), None):
            raise failed(f"the name {quote(repeated)} is given to two tables", "Give one an alias.")
        return replace(scope, sources=sources, columns=[*scope.columns, *self.columns])


def table_mark(index: int) -> str:
    """Stands in an origin's SQL for the subquery that presents the table. No query can contain a NUL."""
    return f"\0{index}\0"


def _source(scope: Scope, text: Sql, listed: Sequence[Named], alias: Fields | None, name: str = "") -> From:
    number, renamed = next(scope.compilation.numbers), words((alias or {}).get("colnames"))
    if len(renamed) > len(listed):
        raise failed(f"an alias names {len(renamed)} columns, where there are {len(listed)}")
    names = [*renamed, *(called for called, _ in listed[len(renamed) :])]
    own = [
        (called, replace(value, facts=value.facts | {Use(scope.select, number, called)}))
        for called, (_, value) in zip(names, listed, strict=True)
    ]
    # For a whole row, which is NULL where an outer join has found none.
    text = paired(t"(SELECT *, true AS has_row_{number} FROM {text})", text)
    return From(text, [Source(number, alias["aliasname"] if alias else name, own)], own)


def _of_query(scope: Scope, relation: Relation, alias: Fields | None, name: str = "") -> From:
    texts = [
        (called, typed(TEXT, value) if value.type.name == "unknown" else value) for called, value in relation.columns
    ]
    if not relation.numbered:
        return _source(scope, *outputs(scope.compilation, replace(relation, columns=texts)), alias, name)
    text, listed = outputs(scope.compilation, Relation(relation.numbered, texts), has_number=True)
    found = _source(scope, text, listed[:-1], alias, name)
    return replace(found, sources=[replace(found.sources[0], place=listed[-1][1])])


def table(scope: Scope, fields: Fields) -> From:
    name, index = fields["relname"], scope.compilation.table_at.get(fields["location"])
    if index is None:
        relation = next((outer.ctes[name] for outer in scope.outwards() if name in outer.ctes), None)
        if relation is None:
            raise unsupported(f"Using the CTE {quote(name)} before it is defined, or in its own first part,")
        if "version" in fields:
            raise failed("a CTE has no earlier versions")
        return _of_query(scope, relation, fields.get("alias"), name)
    if not fields.get("inh"):
        raise unsupported("ONLY", "A table is read with those that inherit from it.")
    read = scope.compilation.tables[index]
    listed = [(column.name, columns.value_of(index, position, column)) for position, column in enumerate(read.columns)]
    found = _source(scope, Sql(f"t{index}", f"({table_mark(index)}) AS t{index}"), listed, fields.get("alias"), name)
    return replace(found, sources=[replace(found.sources[0], table=index, key=read.key)])


def _field(scope: Scope, definition: Fields, document: Expr) -> Expr:
    kind = type_named(scope.compilation, definition["typeName"])
    if kind.element:
        raise unsupported(
            "An array in the columns of jsonb_to_record", "Take it as jsonb, and use jsonb_array_elements_text."
        )

    def text_of(text: str) -> str | None:
        found = dict(jsons.members(text)).get(definition["colname"])
        return found if kind.name in types.JSONS and found != "null" else jsons.unquoted(found)

    return cast_as(
        scope.compilation, in_python(text_of, TEXT, document), definition["typeName"], casts.Where.ASSIGNMENT
    )


def _rows_of(scope: Scope, node: Node, definitions: list[Node]) -> list[Expr]:
    """An array for each function that the node stands for."""
    call, name = node.get("FuncCall", {}), output_name({"val": node})
    if (name in _TO_RECORDS) != bool(definitions):
        raise failed("a list of columns with their types goes with jsonb_to_record and its kin, and with nothing else")
    if definitions:
        if len(call.get("args", ())) != 1:
            raise failed(f"{name} takes one argument")
        document = casts.converted(scope.bind(call["args"][0]), Type(name.partition("_")[0]), casts.Where.IMPLICIT)
        listed = types.array_of(document.type)
        documents = (
            in_python(jsons.elements, listed, document) if name.endswith("set") else typed(listed, t"[{document}]")
        )
        fields = [definition["ColumnDef"] for definition in definitions]
        return [
            for_each(documents, lambda one: record([(field["colname"], _field(scope, field, one)) for field in fields]))
        ]
    if name == "unnest" and len(call.get("args", ())) > 1:
        return [calls.set_of(calls.resolved(scope, call | {"args": [argument]})) for argument in call["args"]]
    if call and calls.returns_set(call):
        return [calls.set_of(calls.resolved(scope, call))]
    value = casts.known(scope.bind(node))
    return [typed(Type("array", value.type), t"[{value}]")]


def _counting(scope: Scope, node: Node) -> tuple[Sql, Type] | None:
    """A series of integers is streamed, however long it is."""
    if "FuncCall" not in node or output_name({"val": node}) != "generate_series":
        return None
    start, stop, *step = calls.resolved(scope, node["FuncCall"]).arguments
    if (
        start.type.name not in types.INTEGER_BITS
        or not all(value.is_constant for value in (start, stop, *step))
        or not step[0].value
    ):
        return None
    return sql(t"generate_series({start}, {stop}, {step})"), start.type


def _function(scope: Scope, fields: Fields) -> From:
    inner, alias = Scope(scope.compilation, scope, clause="FROM"), fields.get("alias")
    nodes = [items(function)[0] for function in fields["functions"]]
    name = output_name({"val": nodes[0]})
    if any(items(function)[1] for function in fields["functions"]):
        raise unsupported("A list of columns inside ROWS FROM", "Give each function its own place in FROM.")
    if not fields.get("ordinality") and len(nodes) == 1 and (series := _counting(inner, nodes[0])):
        text, kind = series
        kinds, place = [(name, kind)], None
        query = sql(t"SELECT CAST(generate_series AS {kind.held_as}) FROM {text}")
    else:
        arrays = [
            (output_name({"val": node}), array)
            for node in nodes
            for array in _rows_of(inner, node, fields.get("coldeflist", []))
        ]
        kinds, values = [], []
        for called, array in arrays:
            element = typed(array.type.scalar, t"unnest({array})")
            kinds += element.type.fields or [(called, element.type)]
            values += [sql(t"struct_extract({element}, 'f{at}')") for at in range(len(element.type.fields))] or [
                element
            ]
        lengths = [sql(t"len({array})") for _, array in arrays]
        query, place = sql(t"SELECT {values}, unnest(range(1, greatest({lengths}) + 1))"), ("ordinality", INT8)
    if len(kinds) == 1 and not fields.get("coldeflist"):
        kinds = [("value" if "array_elements" in name else alias["aliasname"] if alias else name, kinds[0][1])]
    shown = [(called, Expr("", "", type=kind)) for called, kind in (*kinds, *([place] if place else ()))]
    text, listed = outputs(scope.compilation, Relation(paired(query, query, Fact.LOCAL), shown))
    found = _source(scope, text, listed if fields.get("ordinality") else listed[: len(kinds)], alias, name)
    is_scalar = len(kinds) == 1 and not fields.get("ordinality") and not fields.get("coldeflist")
    source = replace(found.sources[0], place=listed[-1][1] if place else None, is_scalar=is_scalar)
    return replace(found, sources=[source])


def _subquery(scope: Scope, fields: Fields) -> From:
    is_lateral = fields.get("lateral", False)
    relation = (
        (scope if is_lateral else replace(scope, sources=(), columns=())).within("FROM").subquery(fields["subquery"])
    )
    found = _of_query(scope, relation, fields.get("alias"))
    return replace(found, sql=sql(t"LATERAL {found.sql}")) if is_lateral else found


def _only(side: From, name: str) -> Expr:
    found = [value for called, value in side.columns if called == name]
    if len(found) != 1:
        raise failed(f"the column {quote(name)} of a USING must be on each side of the join exactly once")
    return found[0]


def _join(scope: Scope, fields: Fields) -> From:
    kind, left = fields["jointype"].removeprefix("JOIN_"), item(scope, fields["larg"])
    right = item(left.seen_from(scope), fields["rarg"])
    shared = words(fields.get("usingClause"))
    if fields.get("isNatural"):
        shared = [name for name, _ in left.columns if name in dict(right.columns)]
    if len(set(shared)) < len(shared):
        raise failed("a column of a USING is repeated")
    merged, tests = list[Named](), list[Expr]()
    for name in shared:
        pair = _only(left, name), _only(right, name)
        first, second = common_types.unified(pair, "USING", is_exact=scope.is_exact)
        tests.append(predicates.operator(scope, "=", *pair))
        merged.append(
            (
                name,
                typed(first.type, t"COALESCE({first}, {second})")
                if kind == "FULL"
                else second
                if kind == "RIGHT"
                else first,
            )
        )
    if "quals" in fields:
        both = right.seen_from(left.seen_from(replace(scope, sources=(), columns=())))
        tests.append(predicates.condition(both.within("JOIN ... ON"), fields["quals"], "JOIN ... ON"))
    test = all_of(tests) if tests else constant(BOOL, True)
    sources = [
        replace(source, is_nullable=source.is_nullable or kind in ("FULL", outer))
        for side, outer in ((left, "RIGHT"), (right, "LEFT"))
        for source in side.sources
    ]
    listed = [*merged, *(column for column in (*left.columns, *right.columns) if column[0] not in shared)]
    text = sql(t"({left.sql} {kind} JOIN {right.sql} ON {test})")
    if kind == "FULL" and not shared:
        # PostgreSQL has no plan for most conditions of a FULL JOIN.
        text = paired(text, text, Fact.LOCAL)
    if "join_using_alias" in fields:
        raise unsupported("An alias for the columns of a USING", "Use their names alone.")
    return _source(scope, text, listed, fields["alias"]) if "alias" in fields else From(text, sources, listed)


_ITEMS = {"RangeVar": table, "RangeSubselect": _subquery, "RangeFunction": _function, "JoinExpr": _join}


def item(scope: Scope, node: Node) -> From:
    """`scope` has the items before it, which a function or a LATERAL subquery may use."""
    kind, fields = opened(node)
    if kind not in _ITEMS:
        raise refusal_of(kind, fields)
    return _ITEMS[kind](scope, fields)


def from_clause(scope: Scope, nodes: Sequence[Node]) -> tuple[Scope, list[Sql]]:
    texts = list[Sql]()
    for node in nodes:
        found = item(scope, node)
        scope, texts = found.seen_from(scope), [*texts, found.sql]
    return scope, texts


def where_clause(scope: Scope, node: Node | None) -> list[Expr]:
    """Its conditions. Those about one table alone are noted, unless an outer join could make that table's row NULL."""
    conditions = list[Expr]()
    inner = scope.within("WHERE")
    for part in conjuncts(node):
        # A subquery gets no guards here, where they would keep it from becoming a plain join.
        conditions.append(
            predicates.row_condition(scope.within("WHERE") if has_subquery(part) else inner, part, "WHERE")
        )
        inner = inner.unless(predicates.negated(conditions[-1]))
    for source in scope.sources:
        if source.table is not None and not source.is_nullable:
            scope.compilation.conditions[source.table] = [
                condition
                for condition in conditions
                if {use.source for use in condition.each(Use)} == {source.number}
                and not condition.facts & {Fact.SUBQUERY, Fact.VOLATILE}
            ]
    return conditions
