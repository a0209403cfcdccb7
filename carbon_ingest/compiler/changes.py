"""Compiles a MERGE, UPDATE or DELETE as a query of the rows to change: each one's id, its action, and its new values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from carbon_ingest.compiler import columns, predicates, queries, selects, sources
from carbon_ingest.compiler.comparisons import all_of, any_of
from carbon_ingest.compiler.constants import constant, constant_as
from carbon_ingest.compiler.fragments import Expr, Fact, Sql, joined, paired, sql, typed
from carbon_ingest.compiler.nodes import Fields, Node, opened
from carbon_ingest.compiler.refusals import nearest, unsupported
from carbon_ingest.compiler.scopes import Relation, Scope, Use
from carbon_ingest.compiler.types import BOOL, TEXT, UNKNOWN
from carbon_ingest.errors import NotFoundError, UsageError
from carbon_ingest.model.names import quote
from carbon_ingest.model.relation import ROW_ID, Column

_NULL = constant(UNKNOWN, None)


@dataclass(frozen=True)
class _Branch:
    condition: Expr
    action: str
    values: dict[str, Expr]
    """Those that the statement gives."""


@dataclass(frozen=True)
class Change:
    relation: Relation
    takes_values: bool
    """False if other tables only choose the rows, and none of their values is stored."""


def _value(scope: Scope, node: Node) -> Expr:
    if "MultiAssignRef" in node:
        source, number, count = (node["MultiAssignRef"][name] for name in ("source", "colno", "ncolumns"))
        parts = (
            source["RowExpr"].get("args", ())
            if "RowExpr" in source
            else predicates.row_of(scope.within("SET"), source).parts
        )
        if len(parts) != count:
            raise UsageError("Each column must be given exactly one value.")
        if isinstance(part := parts[number - 1], Expr):
            return part
        node = part
    return _NULL if "SetToDefault" in node else scope.within("SET or VALUES").bind(node)


def _given(
    scope: Scope, stored: Sequence[Column], targets: list[Node], values: list[Node] | None = None
) -> dict[str, Expr]:
    """The values of a SET or, with `values`, of an INSERT."""
    named = {column.name: column for column in stored}
    if any("indirection" in target["ResTarget"] for target in targets):
        raise unsupported(
            "Setting a part of a column, or a column with its table's name before it,", "Write SET column = value."
        )
    names = [target["ResTarget"]["name"] for target in targets] or list(named)[: len(values or ())]
    nodes = [target["ResTarget"]["val"] for target in targets] if values is None else values
    if unknown := [name for name in names if name not in named]:
        raise NotFoundError(
            f"The table has no column {quote(unknown[0])}.", nearest(unknown[0], named) or "See DESCRIBE."
        )
    if len(set(names)) != len(names) or len(names) != len(nodes):
        raise UsageError("Each column must be given exactly one value.")
    return {name: columns.assigned(_value(scope, node), named[name]) for name, node in zip(names, nodes, strict=True)}


def _merge(scope: Scope, fields: Fields, target: sources.From, stored: Sequence[Column]) -> tuple[Sql, list[_Branch]]:
    source, row_id = sources.item(scope, fields["sourceRelation"]), dict(target.columns)[ROW_ID]
    both = source.seen_from(target.seen_from(scope))
    # A row that has no match sees only its own side.
    sides = {
        "MATCHED": (both, t"({row_id} IS NOT NULL AND has_source IS NOT NULL)"),
        "NOT_MATCHED_BY_SOURCE": (target.seen_from(scope), t"(has_source IS NULL)"),
        "NOT_MATCHED_BY_TARGET": (source.seen_from(scope), t"({row_id} IS NULL)"),
    }
    branches, kinds = [], set()
    for when in (node["MergeWhenClause"] for node in fields["mergeWhenClauses"]):
        kinds.add(kind := when["matchKind"].removeprefix("MERGE_WHEN_"))
        seen, action = sides[kind][0].within("WHEN"), when["commandType"].removeprefix("CMD_")
        tests = [
            typed(BOOL, sides[kind][1]),
            *([predicates.condition(seen, when["condition"], "WHEN")] if "condition" in when else []),
        ]
        values = _given(
            seen, stored, when.get("targetList", []), when.get("values", []) if action == "INSERT" else None
        )
        branches.append(_Branch(all_of(tests), action, values))
    if any(Fact.VOLATILE in branch.condition.facts for branch in branches):
        raise unsupported("A random value in the condition of a WHEN", "Compute it in the source.")
    test = predicates.condition(both.within("MERGE ... ON"), fields["joinCondition"], "MERGE ... ON")
    side = "FULL" if "NOT_MATCHED_BY_SOURCE" in kinds else "RIGHT"
    marked = sql(t"(SELECT *, true AS has_source FROM {source.sql})")
    return sql(
        t" FROM {target.sql} {side} JOIN {marked} ON {test} WHERE {any_of([branch.condition for branch in branches])}"
    ), branches


def change(outer: Scope, statement: Node) -> Change:
    kind, fields = opened(statement)
    scope, ctes = queries.with_clause(replace(outer, select=next(outer.compilation.numbers)), fields.get("withClause"))
    target = sources.table(scope, fields["relation"])
    stored = [column for column in scope.compilation.tables[0].columns if column.name != ROW_ID]
    if kind == "MergeStmt":
        rows, branches = _merge(scope, fields, target, stored)
    else:
        scope, others = sources.from_clause(
            target.seen_from(scope), fields.get("fromClause") or fields.get("usingClause", ())
        )
        conditions = sources.where_clause(scope, fields.get("whereClause"))
        rows = sql(t" FROM {[target.sql, *others]}{selects.clause('WHERE', conditions, ' AND ')}")
        branches = [
            _Branch(
                constant(BOOL, True),
                kind.removesuffix("Stmt").upper(),
                _given(scope, stored, fields.get("targetList", [])),
            )
        ]
    own = dict(target.columns)

    def by_branch(values: list[Expr], model: Expr) -> Expr:
        whens = [sql(t"WHEN {branch.condition} THEN {value}") for branch, value in zip(branches, values, strict=True)]
        return typed(model.type, values[0] if len(values) == 1 else t"(CASE {joined(whens, ' ')} END)")

    actions = [constant(TEXT, branch.action) for branch in branches]
    made = [(ROW_ID, own[ROW_ID]), ("action", by_branch(actions, actions[0]))]
    for column in stored if kind != "DeleteStmt" else ():
        old, null = own[column.name], constant_as(own[column.name].type, None)
        values = [branch.values.get(column.name, old if branch.action == "UPDATE" else null) for branch in branches]
        made.append((column.name, by_branch(values, old)))
    text = sql(t"{ctes}SELECT {selects.select_list([value for _, value in made])}{rows}")
    takes_values = any(
        branch.action == "INSERT" or any(_is_foreign(value, target) for value in branch.values.values())
        for branch in branches
    )
    return Change(Relation(paired(text, text, Fact.LOCAL), made), takes_values)


def _is_foreign(value: Expr, target: sources.From) -> bool:
    return Fact.SUBQUERY in value.facts or any(use.source != target.sources[0].number for use in value.each(Use))
