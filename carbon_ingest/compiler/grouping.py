"""GROUP BY, with ROLLUP, CUBE and GROUPING SETS."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain, combinations, product

from carbon_ingest.compiler import casts
from carbon_ingest.compiler.comparisons import key_of
from carbon_ingest.compiler.fragments import Expr, Fact, Sql, TableColumn, paired, sql
from carbon_ingest.compiler.nodes import Node
from carbon_ingest.compiler.refusals import failed
from carbon_ingest.compiler.scopes import Groups, Scope

_MOST_SETS, _MOST_IN_CUBE = 4_096, 12

GroupingSet = tuple[Expr, ...]


def _sets(node: Node, bind: Callable[[Node], Expr]) -> list[GroupingSet]:
    if node.get("RowExpr", {}).get("row_format") == "COERCE_IMPLICIT_CAST":
        return [tuple(value for part in node["RowExpr"]["args"] for value in _sets(part, bind)[0])]
    if "GroupingSet" not in node:
        return [(casts.known(bind(node)),)]
    kind = node["GroupingSet"]["kind"].removeprefix("GROUPING_SET_")
    parts = [found for part in node["GroupingSet"].get("content", ()) for found in _sets(part, bind)]
    if kind == "SETS":
        return parts
    if kind == "CUBE" and len(parts) > _MOST_IN_CUBE:
        raise failed(f"CUBE takes at most {_MOST_IN_CUBE} elements")
    sizes = range(len(parts), -1, -1)
    chosen = (
        (some for size in sizes for some in combinations(parts, size))
        if kind == "CUBE"
        else (parts[:size] for size in sizes)
    )
    return [tuple(chain(*some)) for some in chosen]


def grouping_sets(nodes: list[Node], bind: Callable[[Node], Expr], *, is_distinct: bool) -> list[GroupingSet]:
    """A plain GROUP BY is one set."""
    sets: list[GroupingSet] = [()]
    for node in nodes:
        more = _sets(node, bind)
        if len(sets) * len(more) > _MOST_SETS:
            raise failed(f"there are more than {_MOST_SETS:,} grouping sets")
        sets = [(*first, *second) for first, second in product(sets, more)]
    return list({frozenset(value.origin for value in some): some for some in sets}.values()) if is_distinct else sets


def groups_of(scope: Scope, sets: list[GroupingSet]) -> Groups:
    groups = Groups(scope.select)
    for value in {value.origin: value for some in sets for value in some}.values():
        key = key_of(value, is_ordered=False)
        groups.keys[value.origin] = key
        shown = key if key.warehouse == value.warehouse else sql(t"any_value({value})")
        if shown is not key and len(sets) > 1:
            shown = sql(t"(CASE WHEN GROUPING({key}) = 0 THEN {shown} END)")
        groups.values[value.origin] = replace(groups.column(value.type, paired(shown, key)), column=value.column)
    always = set.intersection(*({value.column for value in some if value.origin in groups.values} for some in sets))
    groups.unique_sources = {
        source.number
        for source in scope.sources
        if source.key and all(TableColumn(source.table or 0, name) in always for name in source.key)
    }
    return groups


def group_by(groups: Groups, sets: list[GroupingSet]) -> Sql:
    """An origin is sent its tables as subqueries, which have no keys, so it must group by the dependent columns too."""
    keys = [[groups.keys[origin] for origin in dict.fromkeys(value.origin for value in some)] for some in sets]
    if len(sets) > 1:
        text = sql(t" GROUP BY GROUPING SETS ({[sql(t'({some})') for some in keys]})")
        return paired(text, text, *([Fact.LOCAL] if groups.dependent else []))
    if not keys[0]:
        return Sql("", " GROUP BY ()")
    is_local = any(value.type.scalar.name == "json" for value in groups.dependent)
    dependent = [replace(value, facts=frozenset()) for value in groups.dependent]
    return paired(t" GROUP BY {keys[0]}", t" GROUP BY {[*keys[0], *dependent]}", *([Fact.LOCAL] if is_local else []))
