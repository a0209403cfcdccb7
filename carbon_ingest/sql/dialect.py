"""One meaning for a query, spelled for each engine. `docs/queries.md` states it."""

from collections.abc import Callable

from sqlglot import exp

from carbon_ingest.sql.allowed import ARITHMETIC, COMPARISONS, ORDERING, TEXTS, Type
from carbon_ingest.sql.trees import to_sql

_INTEGERS = (Type.TINYINT, Type.SMALLINT, Type.INT, Type.BIGINT)
_PADDED = (Type.CHAR, Type.BPCHAR)
_TRIMS = (*COMPARISONS, exp.DPipe, exp.Length, exp.Upper, exp.Lower, exp.Substring, exp.Cast, exp.Nullif)


def _wrap(node: exp.Expr, around: Callable[[exp.Expr], exp.Expr]) -> None:
    holder = exp.Null()
    node.replace(holder)
    holder.replace(around(node))


def _cast(kind: str) -> Callable[[exp.Expr], exp.Expr]:
    return lambda node: exp.Cast(this=node, to=exp.DataType.build(kind))


def _whole_call(aggregate: exp.Expr) -> exp.Expr:
    """With its FILTER and OVER."""
    while isinstance(aggregate.parent, exp.Filter | exp.Window) and aggregate.arg_key == "this":
        aggregate = aggregate.parent
    return aggregate


def _argument(aggregate: exp.Expr) -> exp.Expr:
    inner: exp.Expr = aggregate.this
    return inner.expressions[0] if isinstance(inner, exp.Distinct) else inner


def _is_integer(node: exp.Expr) -> bool:
    """As PostgreSQL types it, where the sum of a bigint and an extracted field are decimals."""
    node = node.unnest()
    if isinstance(node, exp.Sum):
        return _is_integer(_argument(node)) and not _argument(node).is_type(Type.BIGINT)
    if isinstance(node, ARITHMETIC) and not node.this.is_type(Type.DATE):
        return all(map(_is_integer, node.iter_expressions()))
    return node.is_type(*_INTEGERS) and not isinstance(node, exp.Extract)


def _divide_as_doubles(tree: exp.Expr) -> None:
    """Unless both sides are integers. DuckDB has no division of decimals, so PostgreSQL is asked for the same."""
    numbers = exp.DataType.NUMERIC_TYPES
    divisions = [
        node for node in tree.find_all(exp.Div) if all(each.is_type(*numbers) for each in node.iter_expressions())
    ]
    for node in [node for node in divisions if not _is_integer(node)]:
        _wrap(node.this, _cast("DOUBLE"))


def for_warehouse(tree: exp.Expr) -> str:
    """For DuckDB, with `integer_division` on."""
    tree = tree.copy()
    _divide_as_doubles(tree)
    for node in list(tree.walk()):
        parent = node.parent
        if isinstance(node, exp.Div):
            node.set("typed", None)
        if isinstance(node, exp.Div | exp.Mod) and not (node.expression.is_number and node.expression.to_py()):
            _wrap(node.expression, _unless_zero)
        elif isinstance(node, exp.Extract):
            # sqlglot refuses a timestamptz here, not knowing that both engines are set to UTC.
            node.expression.type = None
        elif isinstance(node, exp.Sum) and _argument(node).is_type(*_INTEGERS):
            _wrap(_whole_call(node), _cast("DECIMAL(38, 0)" if _argument(node).is_type(Type.BIGINT) else "BIGINT"))
        elif isinstance(node, exp.Like | exp.ILike) and not isinstance(parent, exp.Escape):
            if not node.expression.is_string or "\\" in node.expression.name:
                _wrap(node, lambda like: exp.Escape(this=like, expression=exp.Literal.string("\\")))
        elif isinstance(node, exp.DataType) and node.this is Type.DECIMAL and not node.expressions:
            # DuckDB would keep three digits after the point.
            node.replace(exp.DataType.build("DECIMAL(38, 18)"))
        elif (
            isinstance(node, exp.Column)
            and node.is_type(Type.FLOAT)
            and isinstance(parent, (*COMPARISONS, *ARITHMETIC))
        ):
            _wrap(node, _cast("DOUBLE"))
        elif isinstance(node, exp.Column) and node.is_type(*_PADDED) and _drops_padding(node):
            for other in parent.iter_expressions() if isinstance(parent, (*COMPARISONS, exp.Nullif)) else ():
                if other.is_string:
                    other.set("this", other.name.rstrip(" "))
            _wrap(node, lambda padded: exp.Anonymous(this="rtrim", expressions=[padded, exp.Literal.string(" ")]))
    return to_sql(tree, "duckdb")


def _drops_padding(column: exp.Column) -> bool:
    """PostgreSQL ignores the trailing blanks of a char(n) everywhere but in output and LIKE."""
    parent = column.parent
    if isinstance(parent, exp.Alias) and (select := parent.parent) and isinstance(select.parent, exp.Subquery):
        return isinstance(select.parent.parent, COMPARISONS)
    return isinstance(parent, _TRIMS) or (isinstance(parent, exp.Case) and column.arg_key == "this")


def _unless_zero(divisor: exp.Expr) -> exp.Expr:
    failure = exp.Anonymous(this="error", expressions=[exp.Literal.string("division by zero")])
    return exp.Case(
        ifs=[exp.If(this=exp.EQ(this=exp.paren(divisor), expression=exp.Literal.number(0)), true=failure)],
        default=divisor,
    )


def for_origin(tree: exp.Expr) -> exp.Expr:
    """For PostgreSQL. Text is collated only where order matters, so that its indexes still serve equality."""
    tree = tree.copy()
    _divide_as_doubles(tree)
    for node in list(tree.walk()):
        if isinstance(node, exp.Avg):
            _wrap(_whole_call(node), _cast("DOUBLE"))
        elif isinstance(node, (*ORDERING, exp.Min, exp.Max)) and _argument(node).is_type(*TEXTS):
            # A quoted literal takes the type of what it is compared with, which need not be text.
            for operand in [_argument(node)] if isinstance(node, exp.AggFunc) else list(node.iter_expressions()):
                if operand.is_type(*TEXTS) and not operand.is_string:
                    _wrap(operand, _bytewise)
        elif isinstance(node, exp.Ordered) and node.this.is_type(*TEXTS):
            if not isinstance(node.this, exp.Column) or node.this.table:
                _wrap(node.this, _bytewise)
        elif isinstance(node, exp.Select) and (node.args.get("order") or isinstance(node.parent, exp.SetOperation)):
            for projection in node.selects:
                if projection.is_type(*TEXTS) and isinstance(projection, exp.Alias):
                    _wrap(projection.this, _bytewise)
    return tree


def _bytewise(text: exp.Expr) -> exp.Expr:
    return exp.Collate(this=exp.Paren(this=text), expression=exp.to_identifier("C", quoted=True))
