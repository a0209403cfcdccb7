"""Calls of functions: plain ones, aggregates, window functions, and those that return sets."""

from dataclasses import replace

from carbon_ingest.compiler import casts, ordering, predicates, resolution, types
from carbon_ingest.compiler.allow_list import BY_NAME
from carbon_ingest.compiler.allow_list.aggregation import Aggregation
from carbon_ingest.compiler.comparisons import key_of, uncollated
from carbon_ingest.compiler.constants import constant
from carbon_ingest.compiler.fragments import NOTHING, Expr, Fact, Sql, paired, sql, typed
from carbon_ingest.compiler.nodes import Fields, Node, words
from carbon_ingest.compiler.refusals import failed, unsupported
from carbon_ingest.compiler.resolution import Call
from carbon_ingest.compiler.scopes import Scope, Use
from carbon_ingest.compiler.types import INT4, TIMESTAMPTZ, Type
from carbon_ingest.compiler.values.calendar import DAY

_NOW = ("now", "transaction_timestamp", "statement_timestamp")
_DECORATIONS = {
    "agg_distinct": "DISTINCT",
    "agg_order": "ORDER BY",
    "agg_filter": "FILTER",
    "over": "OVER",
    "agg_star": "*",
}
_KEEP_ORDER = ("array_agg", "string_agg", "json_agg", "jsonb_agg", "json_object_agg", "jsonb_object_agg")


def _name(fields: Fields) -> str:
    *schema, name = words(fields["funcname"])
    return name if schema in ([], ["pg_catalog"]) else ".".join([*schema, name])


def resolved(scope: Scope, fields: Fields, more: list[Expr] | None = None) -> Call:
    """`more` are the values of WITHIN GROUP."""
    if fields.get("func_variadic"):
        raise unsupported("VARIADIC", "List the values, or use array_to_string.")
    nodes: list[Node] = fields.get("args", [])
    names = [node.get("NamedArgExpr", {}).get("name") for node in nodes]
    if None in names[names.count(None) :]:
        raise failed("an argument without a name cannot follow one with a name")
    values = [
        scope.bind(node["NamedArgExpr"]["arg"] if name else node) for node, name in zip(nodes, names, strict=True)
    ]
    if _name(fields) == "age" and len(values) == 1:
        is_local = values[0].type.name == "timestamp"
        values, names = (
            [constant(values[0].type.plain if is_local else TIMESTAMPTZ, scope.compilation.now // DAY * DAY), *values],
            [],
        )
    return resolution.resolve(
        scope.compilation, _name(fields), [*values, *(more or ())], () if more else names, is_ordered=bool(more)
    )


def returns_set(fields: Fields) -> bool:
    return any(entry.kind == "set" for entry in BY_NAME.get(_name(fields), ()))


def set_of(call: Call) -> Expr:
    """The rows of a function, as an array."""
    made = resolution.in_warehouse(call)
    return typed(made.type, paired(made, t"{call.entry.name}({call.arguments})", Fact.LOCAL))


def _in_select_list(scope: Scope, call: Call) -> Expr:
    if scope.stage is None:
        raise failed(f"{call.entry.name} returns a set, which is not allowed in {scope.clause}", "Move it to FROM.")
    array = set_of(call)
    if Fact.RETURNS_SET in array.facts:
        raise unsupported("A function that returns a set, inside another,", "Move the inner one to FROM.")
    if Fact.WINDOW in array.facts:
        raise unsupported("A window function inside a function that returns a set", "Move it to a subquery.")
    value = typed(array.type.scalar, t"unnest({array})", Fact.RETURNS_SET)
    return scope.staged(value) if scope.grouped(value) is value else value


def _natural_order(scope: Scope, name: str) -> Sql:
    """The rows of one function, or of a sorted subquery, keep their order in an array or a string that is made of them."""
    place = scope.sources[0].place if len(scope.sources) == 1 and name in _KEEP_ORDER else None
    return sql(t" ORDER BY {place}") if place else NOTHING


def _only_if(condition: Expr, value: Expr) -> Expr:
    """DuckDB computes an aggregate's argument even for the rows that FILTER leaves out, on which it may fail."""
    if value.is_constant or value.warehouse.isidentifier():
        return value
    return typed(value.type, paired(t"(CASE WHEN {condition} THEN {value} END)", value))


def _aggregated(scope: Scope, fields: Fields) -> Expr:
    name, groups, is_window = _name(fields), scope.groups, "over" in fields
    if (scope.windows if is_window else groups) is None:
        raise failed(f"the {'window function' if is_window else 'aggregate'} {name} is not allowed in {scope.clause}")
    inner = (
        replace(scope, windows=None, stage=None, clause="a window function")
        if is_window
        else scope.within("an aggregate")
    )
    sorts, is_ordered, is_distinct = fields.get("agg_order", []), "agg_within_group" in fields, "agg_distinct" in fields
    order = ordering.sorted_values(inner, sorts)
    call = resolved(
        replace(scope, windows=None, stage=None) if is_ordered else inner, fields, order if is_ordered else None
    )
    if is_ordered:
        order = call.arguments[-len(order) :]
    _check_aggregate(call, fields, order)
    only = NOTHING
    if "agg_filter" in fields:
        wanted = predicates.condition(inner, fields["agg_filter"], "FILTER")
        only, order = sql(t" FILTER (WHERE {wanted})"), [_only_if(wanted, value) for value in order]
        direct = len(call.arguments) - len(order) if is_ordered else 0
        call = replace(
            call, arguments=[*call.arguments[:direct], *(_only_if(wanted, value) for value in call.arguments[direct:])]
        )
    over = ordering.window_of(inner, fields["over"], scope.windows or {}, scope.staged) if is_window else NOTHING
    around = sql(t"{only}{over}")
    used = {use.select for value in (*call.arguments, only) for use in value.each(Use)}
    if used and scope.select not in used and not is_window:
        raise unsupported(f"The aggregate {name} of only an outer query's columns", "Move it to that query.")

    def finish(kind: Type, function: Sql) -> Expr:
        return (
            typed(kind, t"({function}{around})", Fact.WINDOW)
            if is_window or not groups
            else groups.column(kind, sql(t"{function}{around}"))
        )

    sorted_by = ordering.order_by(sorts, order) if sorts or is_distinct or is_window else _natural_order(scope, name)
    descends = is_ordered and ordering.is_descending(sorts[0])
    made = resolution.in_warehouse(call, Aggregation(finish, is_distinct, sorted_by, descends, scope.is_exact))
    origin = _at_origin(call, sql(t"{'DISTINCT ' * is_distinct}"), sorted_by, around, is_distinct)
    if not is_window:
        origin = replace(
            origin,
            facts=frozenset(
                f
                for f in origin.facts
                if not (isinstance(f, Use) and f.select == scope.select) and f is not Fact.SUBQUERY
            ),
        )
    return typed(
        made.type, paired(made, origin, *resolution.facts_of(call), *([Fact.LOCAL] if is_window or sorts else []))
    )


def _check_aggregate(call: Call, fields: Fields, order: list[Expr]) -> None:
    name, kind = call.entry.name, call.entry.kind
    if kind == "window" and ("over" not in fields or "agg_filter" in fields):
        raise failed(f"{name} is a window function, which takes OVER and no FILTER")
    if "over" in fields and (order or "agg_distinct" in fields):
        raise failed("DISTINCT, ORDER BY and WITHIN GROUP cannot be used with OVER")
    if kind != "window" and not call.arguments and "agg_star" not in fields:
        raise failed(f"{name} takes an argument, or *")
    given = {value.origin.removesuffix("::text") for value in call.arguments}
    if "agg_distinct" in fields and any(value.origin.removesuffix("::text") not in given for value in order):
        raise failed("in an aggregate with DISTINCT, ORDER BY can use only its arguments")


def _at_origin(call: Call, distinct: Sql, order: Sql, around: Sql, is_distinct: bool) -> Sql:
    name, arguments, facts = call.entry.name, call.arguments, []
    if arguments and (name in ("min", "max") or is_distinct):
        key = key_of(arguments[0], is_ordered=name in ("min", "max"))
        is_unlike = name in ("min", "max") and arguments[0].type.scalar.name in ("enum", "bytea")
        facts = [Fact.LOCAL] if is_unlike or Fact.LOCAL in key.facts else []
        arguments = arguments if facts else [key, *arguments[1:]]
    made = typed(INT4, t"pg_catalog.{name}({distinct}{arguments or '*'}{order}){around}", *facts)
    return uncollated(made, call.arguments[0].type) if name in ("min", "max") and not facts else made


def function(scope: Scope, fields: Fields) -> Expr:
    name, nodes = _name(fields), fields.get("args", [])
    if any(entry.kind in ("aggregate", "ordered", "window") for entry in BY_NAME.get(name, ())):
        return _aggregated(scope, fields)
    if name in BY_NAME and (written := [word for key, word in _DECORATIONS.items() if key in fields]):
        raise failed(f"{name} is not an aggregate, and so takes no {written[0]}")
    if name in _NOW and not nodes and "agg_star" not in fields:
        return constant(TIMESTAMPTZ, scope.compilation.now)
    if name in types.NAMED and name not in BY_NAME and len(nodes) == 1:
        return casts.converted(scope.bind(nodes[0]), Type(name))
    call = resolved(scope, fields)
    return _in_select_list(scope, call) if call.entry.kind == "set" else resolution.translated(call)


def grouping(scope: Scope, fields: Fields) -> Expr:
    groups, values = scope.groups, [scope.within("GROUPING").bind(node) for node in fields["args"]]
    if not groups or not all(value.origin in groups.keys for value in values):
        raise failed("GROUPING takes expressions that are grouped by")
    keys = [groups.keys[value.origin] for value in values]
    return groups.column(INT4, paired(t"CAST(GROUPING({keys}) AS INTEGER)", t"GROUPING({values})"))
