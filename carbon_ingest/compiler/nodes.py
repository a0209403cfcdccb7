"""Reads PostgreSQL's parse tree, in which a node is `{its kind: its fields}` and a field that is zero or empty is left out."""

from collections.abc import Hashable, Iterator
from typing import Any, cast

Node = dict[str, Any]
Fields = dict[str, Any]


def opened(node: Node) -> tuple[str, Fields]:
    ((kind, fields),) = node.items()
    return kind, fields


def words(nodes: list[Node] | None) -> list[str]:
    """The parts of a name. A star is '*'."""
    return [node["String"]["sval"] if "String" in node else "*" for node in nodes or ()]


def is_star(node: Node) -> bool:
    return "ColumnRef" in node and "A_Star" in node["ColumnRef"]["fields"][-1]


def items(node: Node) -> list[Node]:
    found: list[Node] = node["List"]["items"]
    return found


def whole_number(node: Node) -> int | None:
    constant = node.get("A_Const", {})
    return int(constant["ival"].get("ival", 0)) if "ival" in constant else None


def table_name(table: Fields) -> tuple[str, ...]:
    return tuple(table[part] for part in ("catalogname", "schemaname", "relname") if part in table)


def walk(tree: Any) -> Iterator[Node]:
    """Every node, and the fields of each, in no particular order."""
    waiting = [tree]
    while waiting:
        if isinstance(part := waiting.pop(), dict):
            yield part
            waiting += part.values()
        elif isinstance(part, list):
            waiting += part


def has_subquery(tree: Any) -> bool:
    return any("SubLink" in node for node in walk(tree))


def without_places(tree: Any) -> Hashable:
    """Equal for two trees that were written alike."""
    if isinstance(tree, dict):
        return tuple((name, without_places(part)) for name, part in tree.items() if name != "location")
    return tuple(map(without_places, tree)) if isinstance(tree, list) else cast(Hashable, tree)


def conjuncts(node: Node | None) -> list[Node]:
    if node and node.get("BoolExpr", {}).get("boolop") == "AND_EXPR":
        return [part for argument in node["BoolExpr"]["args"] for part in conjuncts(argument)]
    return [node] if node else []


_NAMED_BY_KIND = {"A_ArrayExpr": "array", "RowExpr": "row", "CoalesceExpr": "coalesce", "GroupingFunc": "grouping"}


def _name(node: Node) -> tuple[str, bool]:
    """The name, and whether it outranks that of a cast or a CASE around it."""
    kind, fields = opened(node)
    if kind in ("ColumnRef", "FuncCall"):
        return words(fields.get("fields") or fields["funcname"])[-1], True
    if kind == "A_Indirection":
        named = [step for step in fields["indirection"] if "String" in step]
        return (words(named)[-1], True) if named else _name(fields["arg"])
    if kind in ("TypeCast", "CaseExpr"):
        inner = fields["arg"] if kind == "TypeCast" else fields.get("defresult")
        name, is_firm = _name(inner) if inner else ("", False)
        return (
            (name, True)
            if is_firm
            else ("case" if kind == "CaseExpr" else words(fields["typeName"]["names"])[-1], False)
        )
    if kind == "CollateClause":
        return _name(fields["arg"])
    if kind == "SubLink" and fields["subLinkType"] == "EXPR_SUBLINK":
        select = fields["subselect"]["SelectStmt"]
        while "larg" in select:
            select = select["larg"]
        return output_name(select["targetList"][0]["ResTarget"]) if "targetList" in select else "column1", True
    word = {
        "SubLink": {"EXISTS_SUBLINK": "exists", "ARRAY_SUBLINK": "array"}.get(fields.get("subLinkType", "")),
        "MinMaxExpr": fields.get("op", "").removeprefix("IS_").lower(),
        "SQLValueFunction": fields.get("op", "").removeprefix("SVFOP_").removesuffix("_N").lower(),
        "A_Expr": "nullif" if fields.get("kind") == "AEXPR_NULLIF" else None,
    }.get(kind) or _NAMED_BY_KIND.get(kind)
    return (word, True) if word else ("?column?", False)


def output_name(target: Fields) -> str:
    """As PostgreSQL names a column of a result."""
    return str(target.get("name") or _name(target["val"])[0])
