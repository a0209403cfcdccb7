"""Compiles an expression: a table from each kind of node to the function that does it."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from carbon_ingest.compiler import calls, casts, common_types, predicates, types
from carbon_ingest.compiler.callbacks import in_python
from carbon_ingest.compiler.comparisons import key_of, uncollated
from carbon_ingest.compiler.constants import constant, constant_as, literal
from carbon_ingest.compiler.fragments import (
    Expr,
    Fact,
    fields_of,
    filled,
    joined,
    paired,
    record,
    reusing,
    sql,
    typed,
)
from carbon_ingest.compiler.nodes import Fields, Node, has_subquery, is_star, opened, whole_number, words
from carbon_ingest.compiler.refusals import failed, unsupported
from carbon_ingest.compiler.resolution import apply
from carbon_ingest.compiler.scopes import Named, Scope
from carbon_ingest.compiler.type_names import cast_as, type_named
from carbon_ingest.compiler.types import BOOL, INT4, TEXT, Type
from carbon_ingest.compiler.values import jsons, scalars
from carbon_ingest.compiler.values.calendar import DAY
from carbon_ingest.errors import UsageError

_CODE_POINT_ORDER = ("C", "POSIX", "default", "ucs_basic", "pg_c_utf8", "C.utf8", "C.UTF-8")
_CLOCK_TYPES = {
    "CURRENT_DATE": "date",
    "CURRENT_TIMESTAMP": "timestamptz",
    "LOCALTIMESTAMP": "timestamp",
    "LOCALTIME": "time",
}


def _constant(_: Scope, fields: Fields) -> Expr:
    if "ival" in fields:
        return constant(INT4, fields["ival"].get("ival", 0))
    if "boolval" in fields:
        return constant(BOOL, fields["boolval"].get("boolval", False))
    if "bsval" in fields:
        raise unsupported("A bit string", "Use an integer or text.")
    if "fval" not in fields:
        return constant(types.UNKNOWN, fields["sval"]["sval"] if "sval" in fields else None)
    text = fields["fval"]["fval"]
    number = literal(text, types.NUMERIC)
    for name in ("int4", "int8") if re.fullmatch(r"-?([0-9_]+|0[xob].*)", text, re.I) else ():
        if -(limit := 2 ** (types.INTEGER_BITS[name] - 1)) <= number.value < limit:
            return constant(Type(name), int(number.value))
    return number


def _column(scope: Scope, fields: Fields) -> Expr:
    *before, name = words(fields["fields"])
    alias = before[-1] if before else None
    if "except" in fields:
        raise unsupported("* EXCEPT inside an expression", "Use it in the select list of a subquery.")
    return scope.whole_row(alias) if alias and "A_Star" in fields["fields"][-1] else scope.column(name, alias)


def expanded(scope: Scope, node: Node) -> list[Named] | None:
    """The columns that `*`, `t.*` or `(value).*` stands for. None for any other expression."""
    if is_star(node):
        before, excepted = words(node["ColumnRef"]["fields"])[:-1], node["ColumnRef"].get("except", ())
        for name in excepted:
            scope.column(name, before[-1] if before else None)
        return [column for column in scope.star(before[-1] if before else None) if column[0] not in excepted]
    if "A_Star" in (steps := node.get("A_Indirection", {}).get("indirection", [{}]))[-1]:
        row = _indirection(scope, node["A_Indirection"] | {"indirection": steps[:-1]})
        if row.type.name != "record":
            raise unsupported(f"Taking the fields of the type {row.type}", "Cast it to text.")
        return list(zip((name for name, _ in row.type.fields), fields_of(row), strict=True))
    return None


def _row(scope: Scope, fields: Fields) -> Expr:
    columns = list[Named]()
    for node in fields.get("args", ()):
        columns += expanded(scope, node) or [("", scope.bind(node))]
    if not columns:
        raise unsupported("A row with no fields")
    return record([(name or f"f{number}", value) for number, (name, value) in enumerate(columns, 1)], is_written=True)


def _array_of(values: list[Expr]) -> Expr:
    kind = types.array_of(values[0].type)
    if all(value.is_constant for value in values):
        return constant_as(kind, [value.value for value in values])
    return replace(typed(kind, paired(t"[{values}]", t"(ARRAY[{values}])")), parts=tuple(values))


def _array(scope: Scope, fields: Fields) -> Expr:
    if not fields.get("elements"):
        raise failed("an empty array has no type", "Cast it, as in ARRAY[]::integer[].")
    return _array_of(common_types.unified(list(map(scope.bind, fields["elements"])), "ARRAY", is_exact=scope.is_exact))


def _through_bits(scope: Scope, cast: Fields, target: Type) -> Expr:
    """`('x' || md5(key))::bit(64)::bigint` is how a hash is usually made a number."""
    text, length = casts.known(scope.bind(cast["arg"])), whole_number(cast["typeName"].get("typmods", [{}])[0]) or 0
    if (
        text.type.name not in types.STRINGS
        or target.name not in ("int4", "int8")
        or not 0 < length <= types.INTEGER_BITS[target.name]
    ):
        raise unsupported("A bit string, other than between text and an integer that holds it,")
    made = in_python(partial(scalars.from_bits, length=length, bits=types.INTEGER_BITS[target.name]), target, text)
    return (
        made if made.is_constant else typed(target, paired(made, t"{text}::bit({length})::{target.name}", Fact.LOCAL))
    )


def _cast(scope: Scope, fields: Fields) -> Expr:
    written = fields["typeName"]
    if words(fields["arg"].get("TypeCast", {}).get("typeName", {}).get("names"))[-1:] == ["bit"]:
        return _through_bits(scope, fields["arg"]["TypeCast"], type_named(scope.compilation, written))
    if "A_ArrayExpr" not in fields["arg"] or "arrayBounds" not in written:
        value = scope.bind(fields["arg"])
        return cast_as(scope.compilation, scope.guarded(value) if value.type.name in types.STRINGS else value, written)
    # Each element is cast by itself, so they need no type in common.
    one = {name: value for name, value in written.items() if name != "arrayBounds"}
    values = [scope.bind(node) for node in fields["arg"]["A_ArrayExpr"].get("elements", ())]
    for value in values:
        types.array_of(value.type)
    if not values:
        return constant(type_named(scope.compilation, written), [])
    return _array_of(
        common_types.held_alike([cast_as(scope.compilation, value, one) for value in values], is_exact=scope.is_exact)
    )


def _without_sets(values: list[Expr], construct: str) -> list[Expr]:
    if any(Fact.RETURNS_SET in value.facts for value in values):
        raise failed(f"a function that returns a set is not allowed in {construct}", "Move it to FROM.")
    return values


def _case(scope: Scope, fields: Fields) -> Expr:
    branches = [node["CaseWhen"] for node in fields["args"]]
    subject = casts.known(scope.bind(fields["arg"])) if "arg" in fields else None
    if subject and Fact.VOLATILE in subject.facts:
        raise unsupported("CASE on a random value", "Compute the value in a subquery.")
    # DuckDB skips the branches that are not taken, except for their subqueries.
    unless = Scope.unless if has_subquery(fields) else lambda place, _: place
    rest, conditions, results = scope, list[Expr](), list[Expr]()
    for branch in branches:
        test = (
            predicates.operator(rest, "=", subject, rest.bind(branch["expr"]))
            if subject
            else predicates.condition(rest, branch["expr"], "CASE WHEN")
        )
        results.append(unless(rest, typed(BOOL, t"({test} IS NOT TRUE)")).bind(branch["result"]))
        rest, conditions = unless(rest, test), [*conditions, test]
    otherwise = rest.bind(fields["defresult"]) if "defresult" in fields else constant(types.UNKNOWN, None)
    given = _without_sets([otherwise, *results], "CASE")
    otherwise, *results = common_types.unified(given, "CASE", is_exact=scope.is_exact)
    whens = [sql(t"WHEN {test} THEN {result}") for test, result in zip(conditions, results, strict=True)]
    return typed(otherwise.type, t"(CASE {joined(whens, ' ')} ELSE {otherwise} END)")


def _coalesce(scope: Scope, fields: Fields) -> Expr:
    values = list[Expr]()
    for node in fields["args"]:
        # DuckDB would compute a part that occurs twice in a later value beforehand, for every row.
        rest = scope.unless(*(typed(BOOL, t"({value} IS NOT NULL)") for value in values[:8]))
        value = rest.bind(node)
        values.append(value if value.warehouse.isidentifier() or not values else rest.guarded(value, by_any=True))
    values = common_types.unified(_without_sets(values, "COALESCE"), "COALESCE", is_exact=scope.is_exact)
    return typed(values[0].type, t"COALESCE({values})")


def _extreme(scope: Scope, fields: Fields) -> Expr:
    name = fields["op"].removeprefix("IS_")
    values = common_types.unified(list(map(scope.bind, fields["args"])), name, is_exact=scope.is_exact)
    keys = [key_of(value, is_ordered=True) for value in values]
    if [key.warehouse for key in keys] == [value.warehouse for value in values]:
        return uncollated(typed(values[0].type, t"{name}({keys})"), values[0].type)
    listed = typed(Type("array", values[0].type), t"[{values}]")
    made = reusing(
        [listed],
        lambda items: filled(
            values[0].type,
            f"$0[list_position($1, list_{'max' if name == 'GREATEST' else 'min'}($1))]",
            items,
            key_of(items, is_ordered=True),
        ),
    )
    return typed(made.type, paired(made, t"{name}({values})", Fact.LOCAL))


def _subscript(scope: Scope, value: Expr, step: Fields) -> Expr:
    bounds = {name: scope.bind(step[name]) for name in ("lidx", "uidx") if name in step}
    if value.type.name == "jsonb" and not step.get("is_slice"):
        if bounds["uidx"].type.name not in ("unknown", "int2", "int4", *types.STRINGS):
            raise failed("a subscript of a jsonb is an integer or text")
        step_text = casts.converted(bounds["uidx"], TEXT)
        return apply(scope.compilation, "#>", value, _array_of([step_text]))
    if not value.type.element:
        raise failed(f"the type {value.type} takes no subscript")
    numbers = {name: casts.converted(bound, INT4, casts.Where.ASSIGNMENT) for name, bound in bounds.items()}
    if not step.get("is_slice"):
        made = filled(value.type.element, "$0[CASE WHEN $1 > 0 THEN $1 END]", value, numbers["uidx"])
        return typed(made.type, paired(made, t"(({value})[{numbers['uidx']}])"))
    lower, upper = numbers.get("lidx", constant(INT4, 1)), numbers.get("uidx", constant(INT4, 2**31 - 1))
    made = filled(
        value.type, "$0[CASE WHEN $1 < 1 THEN 1 ELSE $1 END : CASE WHEN $2 < 0 THEN 0 ELSE $2 END]", value, lower, upper
    )
    return typed(made.type, paired(made, t"(({value})[{lower}:{upper}])"))


def _indirection(scope: Scope, fields: Fields) -> Expr:
    value, has_subscript = scope.bind(fields["arg"]), False
    for step in fields["indirection"]:
        if "A_Indices" in step:
            if has_subscript:
                raise unsupported("An array of more than one dimension")
            has_subscript, value = bool(value.type.element), _subscript(scope, value, step["A_Indices"])
            continue
        names, name = [name for name, _ in value.type.fields], words([step])[0]
        if name not in names:
            raise unsupported(f"The field {name} of the type {value.type}", "A composite type is copied as text.")
        has_subscript, value = False, fields_of(value)[names.index(name)]
    return value


def _collate(scope: Scope, fields: Fields) -> Expr:
    value, name = casts.known(scope.bind(fields["arg"])), words(fields["collname"])[-1]
    if name not in _CODE_POINT_ORDER:
        raise unsupported(f"The collation {name}", "Text is ordered by code point. To ignore letter case, use lower().")
    if value.type.scalar.name not in types.STRINGS:
        raise failed(f"the type {value.type} has no collation")
    return typed(value.type, value, *([Fact.ASCII_LETTERS] if name in ("C", "POSIX") else []))


def _clock(scope: Scope, fields: Fields) -> Expr:
    word, now = fields["op"].removeprefix("SVFOP_").removesuffix("_N"), scope.compilation.now
    if word not in _CLOCK_TYPES:
        raise unsupported(word, "Use LOCALTIME." if word == "CURRENT_TIME" else "")
    kind, digits = Type(_CLOCK_TYPES[word]), fields.get("typmod", 0)
    value = constant(kind, {"date": now // DAY, "time": now % DAY}.get(kind.name, now))
    return casts.limited(value, replace(kind, length=digits if digits >= 0 else None))


def _is_json(scope: Scope, fields: Fields) -> Expr:
    value, kind = casts.known(scope.bind(fields["expr"])), fields["item_type"].removeprefix("JS_TYPE_").lower()
    if fields.get("unique_keys") or value.type.name not in (*types.STRINGS, *types.JSONS):
        raise unsupported(f"IS JSON WITH UNIQUE KEYS, or IS JSON of the type {value.type},")
    made = in_python(partial(jsons.is_valid, kind=kind), BOOL, value)
    return typed(BOOL, paired(made, t"({value} IS JSON {kind})", Fact.LOCAL))


def _parameter(*_: object) -> Expr:
    raise UsageError("A query cannot have parameters.", "Write the values into it.")


_BINDERS: dict[str, Callable[[Scope, Fields], Expr]] = {
    "A_Const": _constant,
    "ColumnRef": _column,
    "TypeCast": _cast,
    "RowExpr": _row,
    "A_ArrayExpr": _array,
    "A_Indirection": _indirection,
    "CaseExpr": _case,
    "CoalesceExpr": _coalesce,
    "MinMaxExpr": _extreme,
    "CollateClause": _collate,
    "SQLValueFunction": _clock,
    "JsonIsPredicate": _is_json,
    "ParamRef": _parameter,
    "FuncCall": calls.function,
    "GroupingFunc": calls.grouping,
    "A_Expr": predicates.expression,
    "BoolExpr": predicates.logic,
    "NullTest": predicates.null_test,
    "BooleanTest": predicates.boolean_test,
    "SubLink": predicates.subquery,
}


def refusal_of(kind: str, fields: Fields) -> Exception:
    """Names a kind of node as it is written: JsonArrayConstructor is JSON_ARRAY."""
    name = (
        fields.get("op", "").removesuffix("_OP").removeprefix("IS_")
        or re.sub(r"(?<=.)(?=[A-Z])", "_", re.sub("^Range|Constructor$|Expr$", "", kind)).upper()
    )
    return unsupported(
        name.replace("TABLE_S", "TABLES"),
        "Use the json and jsonb functions that docs/functions.md lists." if "JSON" in name else "",
    )


def bind(scope: Scope, node: Node) -> Expr:
    kind, fields = opened(node)
    if kind not in _BINDERS:
        raise refusal_of(kind, fields)
    return scope.grouped(_BINDERS[kind](scope, fields))
