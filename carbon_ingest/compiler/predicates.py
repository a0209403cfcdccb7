"""Operators, conditions, and subqueries that stand for a value."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from carbon_ingest.compiler import casts, common_types, comparisons, resolution, types
from carbon_ingest.compiler.comparisons import NOT_DISTINCT, all_of, any_of, compare, key_of
from carbon_ingest.compiler.constants import constant_as
from carbon_ingest.compiler.fragments import (
    Expr,
    Fact,
    Sql,
    fail,
    fields_of,
    filled,
    for_each,
    naming,
    outside_lambdas,
    paired,
    record,
    reusing,
    sql,
    typed,
)
from carbon_ingest.compiler.nodes import Fields, Node, is_star, items, without_places, words
from carbon_ingest.compiler.refusals import failed
from carbon_ingest.compiler.scopes import Scope, Use, outputs
from carbon_ingest.compiler.types import BOOL
from carbon_ingest.model.engine import MORE_THAN_ONE_ROW

_LONGEST_EXPANDED = 32


def condition(scope: Scope, node: Node, construct: str) -> Expr:
    value = scope.bind(node)
    if value.type.name not in ("bool", "unknown"):
        raise failed(f"{construct} takes a boolean, and is given {value.type}")
    return casts.converted(value, BOOL)


def row_condition(scope: Scope, node: Node, construct: str) -> Expr:
    """A part of a WHERE, where false and NULL are alike."""
    if node.get("SubLink", {}).get("subLinkType") == "ANY_SUBLINK":
        return subquery(scope, node["SubLink"], needs_null=False)
    return condition(scope, node, construct)


def negated(value: Expr) -> Expr:
    return typed(BOOL, t"(NOT {value})")


def logic(scope: Scope, fields: Fields) -> Expr:
    word = fields["boolop"].removesuffix("_EXPR")
    values = list[Expr]()
    for node in fields["args"]:
        values.append(condition(scope, node, word))
        scope = scope.unless(values[-1] if word == "OR" else negated(values[-1]))
    return negated(values[0]) if word == "NOT" else all_of(values) if word == "AND" else any_of(values)


def null_test(scope: Scope, fields: Fields) -> Expr:
    value, test = casts.known(scope.bind(fields["arg"])), fields["nulltesttype"].replace("_", " ")
    return all_of([typed(BOOL, t"({part} {test})") for part in (fields_of(value) if value.type.fields else [value])])


def boolean_test(scope: Scope, fields: Fields) -> Expr:
    test = fields["booltesttype"].replace("_", " ")
    return typed(BOOL, t"({condition(scope, fields['arg'], test)} {test.replace('UNKNOWN', 'NULL')})")


def operator(scope: Scope, name: str, *operands: Expr) -> Expr:
    if name in comparisons.OPERATORS and len(operands) == 2:
        return compare(name, *operands, is_exact=scope.is_exact)
    return resolution.apply(scope.compilation, name, *operands)


def _test(scope: Scope, name: str, left: Expr, right: Expr) -> Expr:
    made = operator(scope, name, left, right)
    if made.type != BOOL:
        raise failed(f"ANY and ALL take an operator that gives a boolean, which {name} does not")
    return made


def _is_among(scope: Scope, value: Expr, choices: Sequence[Expr]) -> Expr:
    """Of choices that have one type."""
    sought, *listed = (
        key_of(each, is_ordered=False)
        for each in comparisons.comparable([value, *choices], "=", is_exact=scope.is_exact)
    )
    return typed(BOOL, t"({sought} IN ({listed}))")


def _in_list(scope: Scope, value: Expr, choices: list[Expr]) -> Expr:
    """PostgreSQL gives the choices that use no column one type, with the value's, and compares the others one by one."""
    fixed = [choice for choice in choices if not choice.each(Use)]
    if len(fixed) < 2 or value.type.name in ("record", "array"):
        return any_of([operator(scope, "=", value, choice) for choice in choices])
    kind = common_types.common_type([value.type, *(choice.type for choice in fixed)], "IN")
    among = _is_among(scope, value, [casts.converted(choice, kind) for choice in fixed])
    return any_of([among, *(operator(scope, "=", value, choice) for choice in choices if choice.each(Use))])


def _quantified(scope: Scope, name: str, value: Expr, array: Expr, *, is_all: bool) -> Expr:
    """`value operator ANY (array)`, or ALL."""
    if array.type.name == "unknown":
        is_text = value.type.name in ("unknown", "varchar") or "~" in name
        array = casts.converted(array, types.array_of(types.TEXT if is_text else value.type))
    if not (kind := array.type.element):
        raise failed(f"ANY and ALL take an array or a subquery, and are given {array.type}")
    known = [constant_as(kind, item) for item in array.value or ()] if array.is_constant else list(array.parts)
    if known and name == ("<>" if is_all else "=") and kind.name != "record":
        return negated(_is_among(scope, value, known)) if is_all else _is_among(scope, value, known)
    if 0 < len(known) <= _LONGEST_EXPANDED and Fact.VOLATILE not in value.facts:
        return (all_of if is_all else any_of)([_test(scope, name, value, item) for item in known])

    def build(left: Expr, elements: Expr) -> Expr:
        decides = "false" if is_all else "true"
        template = f"CASE WHEN list_contains($0, {decides}) THEN {decides} WHEN list_count($0) = len($0) THEN NOT {decides} END"
        return filled(BOOL, template, for_each(elements, lambda item: _test(scope, name, left, item)))

    origin = t"({casts.known(value)} {name} {'ALL' if is_all else 'ANY'} ({array}))"
    return typed(BOOL, paired(outside_lambdas([value, array], build), origin, Fact.LOCAL))


def _between(scope: Scope, value: Expr, low: Expr, high: Expr, kind: str) -> Expr:
    def within(first: Expr, last: Expr) -> Expr:
        return all_of([operator(scope, ">=", value, first), operator(scope, "<=", value, last)])

    made = any_of([within(low, high), within(high, low)]) if kind.endswith("SYM") else within(low, high)
    return negated(made) if "NOT" in kind else made


def _null_if(scope: Scope, value: Expr, other: Expr) -> Expr:
    def build(first: Expr) -> Expr:
        kept = comparisons.as_left_operand(first, other)
        return typed(kept.type, t"(CASE WHEN {operator(scope, '=', first, other)} THEN NULL ELSE {kept} END)")

    return build(value) if other.facts & {Fact.SUBQUERY, Fact.WINDOW} else reusing([value], build)


def row_of(scope: Scope, node: Node) -> Expr:
    """In a place for a row, a subquery may have several columns."""
    if node.get("SubLink", {}).get("subLinkType") != "EXPR_SUBLINK":
        return scope.bind(node)
    source, columns = outputs(scope.compilation, scope.subquery(node["SubLink"]["subselect"]))
    inner = record([(name, casts.known(value)) for name, value in columns])
    row = typed(inner.type, t"(SELECT {inner} FROM {source})", Fact.SUBQUERY)
    return record([("", field) for field in fields_of(row)], is_written=True)


def expression(scope: Scope, fields: Fields) -> Expr:
    kind, name = fields["kind"].removeprefix("AEXPR_"), words(fields["name"])[-1]
    left = [scope.bind(fields["lexpr"])] if "lexpr" in fields else []
    if left and left[0].is_written_row and "List" not in fields["rexpr"]:
        right = [row_of(scope, fields["rexpr"])]
    else:
        right = [
            scope.bind(node) for node in (items(fields["rexpr"]) if "List" in fields["rexpr"] else [fields["rexpr"]])
        ]
    if name in ("/", "%"):
        right = [scope.guarded(divisor) for divisor in right]
    if kind == "IN":
        return _in_list(scope, left[0], right) if name == "=" else negated(_in_list(scope, left[0], right))
    if kind in ("OP_ANY", "OP_ALL"):
        return _quantified(scope, name, left[0], right[0], is_all=kind == "OP_ALL")
    if kind in ("DISTINCT", "NOT_DISTINCT"):
        if any(side.type.name == "unknown" and side.value is None for side in (*left, *right)):
            is_same = all_of([typed(BOOL, t"({side} IS NULL)") for side in (*left, *right)])
        else:
            is_same = compare(NOT_DISTINCT, left[0], right[0], is_exact=scope.is_exact)
        return negated(is_same) if kind == "DISTINCT" else is_same
    if "BETWEEN" in kind:
        return _between(scope, left[0], right[0], right[1], kind)
    return _null_if(scope, left[0], right[0]) if kind == "NULLIF" else operator(scope, name, *left, *right)


def _compared_with_rows(scope: Scope, fields: Fields, source: Sql, columns: list[Expr], needs_null: bool) -> Expr:
    name, value = (words(fields.get("operName")) or ["="])[-1], scope.bind(fields["testexpr"])
    is_row, word = value.is_written_row, fields["subLinkType"].removesuffix("_SUBLINK")
    if len(columns) != (len(value.parts) if is_row else 1):
        raise failed("a subquery does not have as many columns as it is compared with")
    if not is_row and name in comparisons.OPERATORS:
        pair = comparisons.comparable([value, columns[0]], name, is_exact=scope.is_exact)
        left, right = (key_of(side, is_ordered=name not in ("=", "<>")) for side in pair)
        return typed(BOOL, t"({left} {name} {word} (SELECT {right} FROM {source}))")
    test = _test(
        scope, name, value, record([("", column) for column in columns], is_written=True) if is_row else columns[0]
    )
    deciding = typed(BOOL, t"EXISTS (SELECT 1 FROM {source} WHERE {test if word == 'ANY' else negated(test)})")
    if not needs_null:
        return deciding
    unknown = sql(t"EXISTS (SELECT 1 FROM {source} WHERE {test} IS NULL)")
    return typed(BOOL, t"(CASE WHEN {deciding} THEN {word == 'ANY'} WHEN NOT {unknown} THEN {word != 'ANY'} END)")


def subquery(scope: Scope, fields: Fields, *, needs_null: bool = True) -> Expr:
    """One that is repeated, as in the select list and GROUP BY, has the same text for an origin each time."""
    made, written = (
        _subquery(scope, fields, needs_null),
        (scope.select, tuple(source.number for source in scope.sources), needs_null, without_places(fields)),
    )
    return replace(made, origin=scope.compilation.subqueries.setdefault(written, made.origin))


def _subquery(scope: Scope, fields: Fields, needs_null: bool) -> Expr:
    kind, select = fields["subLinkType"], fields["subselect"]["SelectStmt"]
    targets = select.get("targetList", ())
    if (
        kind == "EXISTS_SUBLINK"
        and not select.keys() & {"sortClause", "groupClause", "distinctClause"}
        and (
            "larg" not in select
            and "valuesLists" not in select
            and all(is_star(target["ResTarget"]["val"]) for target in targets)
        )
    ):
        select = select | {"targetList": [{"ResTarget": {"val": {"A_Const": {"ival": {"ival": 1}}}}}]}
    relation = scope.subquery({"SelectStmt": select})
    if kind == "EXISTS_SUBLINK":
        return typed(BOOL, t"(EXISTS ({relation.sql}))", Fact.SUBQUERY)
    if kind in ("ANY_SUBLINK", "ALL_SUBLINK"):
        source, columns = outputs(scope.compilation, relation)
        made = _compared_with_rows(scope, fields, source, [casts.known(value) for _, value in columns], needs_null)
        return typed(BOOL, made, Fact.SUBQUERY)
    if len(relation.columns) != 1:
        raise failed("a subquery that stands for a value must have one column")
    column = casts.known(relation.columns[0][1]).type
    if kind == "ARRAY_SUBLINK":
        return typed(types.array_of(column), t"(ARRAY({relation.sql}))", Fact.SUBQUERY)
    made = typed(column, t"({relation.sql})", Fact.SUBQUERY)
    if not scope.may_be_skipped:
        return made
    # DuckDB would fail on a second row even where the subquery's value is not used.
    source, ((_, value),) = outputs(scope.compilation, relation)
    counted = typed(
        column, t"(SELECT struct_pack(size := count(*), one := any_value({value})) FROM {source})", Fact.SUBQUERY
    )
    template = (
        f"CASE WHEN struct_extract($0, 'size') > 1 THEN {fail(MORE_THAN_ONE_ROW)} ELSE struct_extract($0, 'one') END"
    )
    return typed(column, paired(naming([counted], {0}, partial(filled, column, template)), made))
