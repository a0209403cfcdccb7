"""ORDER BY, wherever it stands, and the frame of a window."""

from collections.abc import Callable, Mapping
from decimal import Decimal

from carbon_ingest.compiler import casts, common_types, types
from carbon_ingest.compiler.comparisons import key_of
from carbon_ingest.compiler.constants import constant_as
from carbon_ingest.compiler.fragments import NOTHING, Expr, Sql, sql
from carbon_ingest.compiler.nodes import Fields, Node, words
from carbon_ingest.compiler.refusals import failed, unsupported
from carbon_ingest.compiler.scopes import Scope
from carbon_ingest.model.names import quote
from carbon_ingest.model.relation import MAX_DIGITS

ASCENDING: Node = {"SortBy": {"sortby_dir": "SORTBY_ASC", "sortby_nulls": "SORTBY_NULLS_DEFAULT"}}

# The bits of a frame's options, as PostgreSQL's parser sets them.
_IS_WRITTEN = 0x1
_MODES = {0x2: "RANGE", 0x4: "ROWS", 0x8: "GROUPS"}
_STARTS = {0x20: "UNBOUNDED PRECEDING", 0x200: "CURRENT ROW", 0x800: "PRECEDING", 0x2000: "FOLLOWING"}
_ENDS = {0x100: "UNBOUNDED FOLLOWING", 0x400: "CURRENT ROW", 0x1000: "PRECEDING", 0x4000: "FOLLOWING"}
_EXCLUSIONS = {0x8000: " EXCLUDE CURRENT ROW", 0x10000: " EXCLUDE GROUP", 0x20000: " EXCLUDE TIES"}


def is_descending(sort: Node) -> bool:
    using = words(sort["SortBy"].get("useOp"))[-1:]
    if using not in ([], ["<"], [">"]):
        raise unsupported(f"ORDER BY ... USING {using[0]}", "Use ASC or DESC.")
    return using == [">"] or sort["SortBy"]["sortby_dir"] == "SORTBY_DESC"


def order_by(sorts: list[Node], values: list[Expr], placed: Callable[[Expr], Sql] = lambda key: key) -> Sql:
    """NULL is the largest value, unless the query says otherwise."""
    terms = []
    for sort, value in zip(sorts, values, strict=True):
        nulls = sort["SortBy"]["sortby_nulls"].removeprefix("SORTBY_NULLS_")
        nulls = nulls if nulls != "DEFAULT" else "FIRST" if is_descending(sort) else "LAST"
        terms.append(
            sql(t"{placed(key_of(value, is_ordered=True))} {'DESC' if is_descending(sort) else 'ASC'} NULLS {nulls}")
        )
    return sql(t" ORDER BY {terms}") if terms else NOTHING


def sorted_values(scope: Scope, sorts: list[Node]) -> list[Expr]:
    return [scope.bind(sort["SortBy"]["node"]) for sort in sorts]


def _resolved(window: Fields, named: Mapping[str, Fields], *, is_definition: bool = False) -> Fields:
    """`OVER w` is that window. `OVER (w ...)` takes its partitions and order."""
    name = window.get("refname") or (None if is_definition else window.get("name"))
    if name is None:
        return window
    if name not in named:
        raise failed(f"there is no window {quote(name)}")
    base = _resolved(named[name], {other: value for other, value in named.items() if other != name}, is_definition=True)
    if "refname" not in window:
        return base
    if (
        "partitionClause" in window
        or base["frameOptions"] & _IS_WRITTEN
        or ("orderClause" in window and "orderClause" in base)
    ):
        raise failed(f"a window cannot replace the partitions, the order or the frame of {quote(name)}")
    return base | window


def _offset(scope: Scope, node: Node, mode: str, order: list[Expr]) -> Expr:
    kind = types.INT8
    if mode == "RANGE":
        if len(order) != 1:
            raise failed("RANGE with an offset takes exactly one ORDER BY column")
        name = order[0].type.name
        if name not in (*types.NUMBERS, *types.MOMENTS) or order[0].type.is_long_numeric:
            raise unsupported(f"RANGE with an offset over the type {order[0].type}", "Use ROWS, or cast the column.")
        kind = (
            types.INTERVAL
            if name in types.MOMENTS
            else types.FLOAT8
            if name in types.FLOAT_BITS
            else types.NUMERIC
            if name == "numeric"
            else kind
        )
    value = casts.converted(scope.bind(node), kind, casts.Where.IMPLICIT if mode == "RANGE" else casts.Where.ASSIGNMENT)
    if not value.is_constant:
        raise unsupported("An offset of a frame that is not a constant")
    if value.value is None or not (value.value.length if kind == types.INTERVAL else value.value) >= 0:
        raise failed("an offset of a frame cannot be NULL or negative")
    return value


def window_of(scope: Scope, written: Fields, named: Mapping[str, Fields], placed: Callable[[Expr], Sql]) -> Sql:
    """DuckDB takes no random key in a window, so `placed` computes each one in an earlier step."""
    window = _resolved(written, named)
    keys = [placed(key_of(scope.bind(node), is_ordered=False)) for node in window.get("partitionClause", ())]
    order, options = sorted_values(scope, window.get("orderClause", [])), window["frameOptions"]
    frame = NOTHING
    if options & _IS_WRITTEN:
        mode, start, end, exclusion = (
            next((word for bit, word in bits.items() if options & bit), "")
            for bits in (_MODES, _STARTS, _ENDS, _EXCLUSIONS)
        )
        if mode == "GROUPS" and not order:
            raise failed("GROUPS takes an ORDER BY")
        offsets = {
            name: _offset(scope, window[name], mode, order) for name in ("startOffset", "endOffset") if name in window
        }
        if mode == "RANGE" and offsets and order[0].type.name != "float8":
            # DuckDB computes a frame's ends in the column's own type, which may not hold them.
            wider = {"date": "timestamp", "float4": "float8"} | dict.fromkeys(types.INTEGER_BITS, "numeric")
            order = [casts.converted(order[0], types.Type(wider.get(order[0].type.name, order[0].type.name)))]
            if order[0].type.digits:
                roomy = constant_as(types.decimal(MAX_DIGITS, order[0].type.digits[1]), Decimal(0))
                numbers = [casts.converted(value, types.NUMERIC) for value in (order[0], *offsets.values())]
                order[0], *held, _ = common_types.held_alike([*numbers, roomy], is_exact=False)
                offsets = dict(zip(offsets, held, strict=True))
        first, last = (offsets.get(name, NOTHING) for name in ("startOffset", "endOffset"))
        frame = sql(t" {mode} BETWEEN {first} {start} AND {last} {end}{exclusion}")
    partitions = sql(t"PARTITION BY {keys}") if keys else NOTHING
    return sql(t" OVER ({partitions}{order_by(window.get('orderClause', []), order, placed)}{frame})")
