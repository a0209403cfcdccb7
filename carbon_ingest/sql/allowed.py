"""What may be sent to an origin: only expressions that read nothing else, and mean there what they mean here."""

import re

from sqlglot import exp

Type = exp.DataType.Type

ORDERING = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between)
COMPARISONS = (*ORDERING, exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.In)
ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod)
TEXTS = (Type.TEXT, Type.VARCHAR, Type.CHAR, Type.BPCHAR)

SCALARS = (
    *(exp.Column, exp.Identifier, exp.Literal, exp.Null, exp.Boolean, exp.Paren, exp.Cast, exp.DataType),
    *(exp.DataTypeParam, exp.And, exp.Or, exp.Not, exp.Is, exp.Like, exp.Neg, exp.Abs, exp.Length, exp.Coalesce),
    *(exp.Nullif, exp.Case, exp.If, exp.Interval, exp.Var, exp.Extract, exp.Substring, *COMPARISONS, *ARITHMETIC),
)
_RELATIONAL = (
    *(exp.Select, exp.From, exp.Join, exp.Where, exp.Group, exp.Having, exp.Order, exp.Ordered, exp.Limit, exp.Offset),
    *(exp.Table, exp.TableAlias, exp.Alias, exp.Subquery, exp.Exists, exp.With, exp.CTE, exp.Distinct, exp.Star),
    *(exp.Union, exp.Intersect, exp.Except, exp.Count, exp.Sum, exp.Avg, exp.Min, exp.Max, exp.Filter),
)
_NUMBERS = (Type.SMALLINT, Type.INT, Type.BIGINT, Type.DECIMAL, Type.DOUBLE)
_MOMENTS = (Type.DATE, Type.TIMESTAMP, Type.TIMESTAMPTZ)
_CASTS = (*_NUMBERS, *_MOMENTS, Type.TIME, Type.UUID, Type.BOOLEAN, Type.TEXT)
_FIELDS = ("YEAR", "QUARTER", "MONTH", "DAY", "HOUR", "MINUTE")


def is_harmless(node: exp.Expr, also: tuple[type[exp.Expr], ...] = ()) -> bool:
    """It can reach no other table, function or setting."""
    if isinstance(node, exp.DataType):
        return node.this in _CASTS
    if isinstance(node, exp.Var):
        return bool(re.fullmatch("[A-Za-z]+", node.name))
    return type(node) in SCALARS or type(node) in also


def is_portable(tree: exp.Expr) -> bool:
    """Whether a qualified, typed tree gives the same answer in PostgreSQL as in the warehouse."""
    return all(is_harmless(node, _RELATIONAL) and _means_the_same(node) for node in tree.walk())


def _is_typed(node: exp.Expr) -> bool:
    return node.type is not None and not node.is_type(Type.UNKNOWN, Type.ARRAY)


def _means_the_same(node: exp.Expr) -> bool:
    if isinstance(node, exp.Cast):
        return isinstance(node.this, exp.Literal | exp.Null) or (
            (node.this.is_type(*_NUMBERS[:4]) and node.to.this in _NUMBERS)
            or (node.this.is_type(*_MOMENTS) and node.to.this in _MOMENTS)
        )
    if isinstance(node, exp.Literal):
        return not re.fullmatch(r"now|today|tomorrow|yesterday|[\d.]+e.*" if node.is_number else r"\0", node.name, re.I)
    if isinstance(node, exp.Extract):
        return node.name.upper() in _FIELDS and node.expression.is_type(*_MOMENTS)
    if isinstance(node, exp.Substring):
        bounds = [each for name in ("start", "length") if (each := node.args.get(name))]
        return node.this.is_type(*TEXTS) and all(each.is_int and int(each.name or 0) > 0 for each in bounds)
    if isinstance(node, exp.Interval):
        return isinstance(node.parent, exp.Add | exp.Sub) and isinstance(node.this, exp.Literal)
    if isinstance(node, exp.Div | exp.Mod):
        return all(each.is_type(*_NUMBERS[: 4 if isinstance(node, exp.Mod) else 5]) for each in node.iter_expressions())
    if isinstance(node, (*ORDERING, exp.Min, exp.Max, exp.Sum, exp.Avg)):
        operand = node.this.expressions[0] if isinstance(node.this, exp.Distinct) else node.this
        return _is_typed(operand) and not operand.is_type(Type.BOOLEAN, Type.UUID, Type.VARBINARY, Type.FLOAT)
    if isinstance(node, exp.Ordered):
        return _is_typed(node.this) or (isinstance(node.this, exp.Column) and not node.this.table)
    if isinstance(node, exp.Select) and node.args.get("order"):
        return all(_is_typed(each) or isinstance(each.unalias(), exp.Column) for each in node.selects)
    return not (isinstance(node, exp.Table) and not isinstance(node.this, exp.Identifier))
