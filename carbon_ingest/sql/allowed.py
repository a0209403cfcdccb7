"""Decides what a copy's WHERE may contain. It is the origin's own SQL, so the allow-list of queries does not apply.

| Level | Runs | Rule |
|---|---|---|
| A copy's WHERE | At the origin, with the connection's login | It may call the origin's functions, but none that reach further. |
| A foreign table's WHERE | The same, for someone with a right to that table only | It uses nothing but the row. |
"""

import re

from sqlglot import exp

from carbon_ingest.errors import RefusedError, UsageError

Type = exp.DataType.Type

ORDERING = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between)
COMPARISONS = (*ORDERING, exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.In)
ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod)
CLOCK = (exp.CurrentDate, exp.CurrentTime, exp.CurrentTimestamp, exp.Localtime, exp.Localtimestamp)
NUMBERS = (Type.SMALLINT, Type.INT, Type.BIGINT, Type.DECIMAL, Type.DOUBLE)
MOMENTS = (Type.DATE, Type.TIMESTAMP, Type.TIMESTAMPTZ)

# A read-only transaction does not stop these from reaching files, other sessions or other servers.
_NOT_AT_AN_ORIGIN = re.compile(
    r"set_config|dblink.*|lo_.*|.*_to_xml.*|ts_stat|ts_rewrite|pg_(?!sleep|typeof|column_).*"
)
_SCALARS = (
    *(exp.Column, exp.Identifier, exp.Literal, exp.Null, exp.Boolean, exp.Paren, exp.Cast, exp.DataType),
    *(exp.DataTypeParam, exp.And, exp.Or, exp.Not, exp.Is, exp.Like, exp.Neg, exp.Abs, exp.Length, exp.Coalesce),
    *(exp.Nullif, exp.Case, exp.If, exp.Interval, exp.Var, exp.Extract, exp.Substring, *COMPARISONS, *ARITHMETIC),
)
_CASTS = (*NUMBERS, *MOMENTS, Type.TIME, Type.UUID, Type.BOOLEAN, Type.TEXT)


def check_copy_predicate(condition: exp.Expr) -> None:
    if condition.find(exp.Placeholder, exp.Parameter):
        raise UsageError("A copy's WHERE cannot have parameters.", "Write the values into it.")
    for call in condition.find_all(exp.Anonymous):
        if _NOT_AT_AN_ORIGIN.fullmatch(call.name.lower()):
            raise RefusedError(f"{call.name.lower()}() is not sent to an origin: it can do more than read rows.")


def is_confined(condition: exp.Expr) -> bool:
    """True if a copy's WHERE is also allowed on a foreign table. The plan checks that its names are that table's columns."""
    has_own_columns = not any(column.table for column in condition.find_all(exp.Column))
    return has_own_columns and all(
        _is_harmless(node, (*CLOCK, exp.ILike, exp.Lower, exp.Upper)) for node in condition.walk()
    )


def _is_harmless(node: exp.Expr, also: tuple[type[exp.Expr], ...] = ()) -> bool:
    """True if this one node can reach no other table, function or setting. `also` lists further kinds to allow."""
    if isinstance(node, exp.DataType):
        return node.this in _CASTS
    if isinstance(node, exp.Var):
        return bool(re.fullmatch("[A-Za-z]+", node.name))
    return type(node) in _SCALARS or type(node) in also
