"""Parses a copy's query with sqlglot, which can write its WHERE out again, without letting it log or quote the text."""

import logging
from itertools import pairwise

from sqlglot import exp
from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import ErrorLevel, ParseError, SqlglotError
from sqlglot.tokenizer_core import TokenType

from carbon_ingest.compiler.refusals import too_deep
from carbon_ingest.errors import RefusedError, UsageError
from carbon_ingest.sql.lexicon import fold, place

logging.getLogger("sqlglot").setLevel(logging.CRITICAL)

# sqlglot would rewrite the format strings of these functions, and lose some of their meaning. So we hide their names
# from it.
_FORMATTING = ("to_char", "to_date", "to_timestamp")
_HIDDEN = "as written "
_USE_A_VIEW = "Put the condition in a view at the origin, and copy that."


def parse_tree(text: str) -> exp.Expr:
    """Parses one query, and folds its unquoted names to lower case."""
    dialect = Postgres()
    try:
        tokens = dialect.tokenize(text)
        for token, following in pairwise(tokens):
            if token.token_type is TokenType.VAR and token.text.lower() in _FORMATTING and following.text == "(":
                token.text = _HIDDEN + token.text.lower()
        (tree,) = dialect.parser().parse(tokens, text)
    except ParseError as error:
        found = error.errors[0] if error.errors else {}
        if "recursion" in found.get("description", ""):
            raise too_deep() from None
        lines = text.split("\n")[: found.get("line", 1) - 1]
        inside = sum(len(line) + 1 for line in lines) + found.get("col", 0) - len(found.get("highlight") or "")
        where = place(text, max(inside, 0))
        raise UsageError(f"The copy's query has syntax that is not supported, at its {where}.", _USE_A_VIEW) from None
    except SqlglotError, ValueError, IndexError, AttributeError, TypeError:
        raise UsageError("The WHERE of the copy has syntax that is not supported.", _USE_A_VIEW) from None
    except RecursionError:
        raise too_deep() from None
    assert tree is not None
    for node in tree.walk():
        node.comments = None
        if isinstance(node, exp.Anonymous) and node.name.startswith(_HIDDEN):
            node.set("this", node.name.removeprefix(_HIDDEN))
        if isinstance(node, exp.Identifier) and not node.quoted:
            node.set("this", fold(node.this))
    return tree


def to_sql(tree: exp.Expr) -> str:
    try:
        return tree.sql("postgres", unsupported_level=ErrorLevel.RAISE)
    except SqlglotError as error:
        raise RefusedError(f"The query uses something that is not supported: {error}.") from None
    except RecursionError:
        raise too_deep() from None


def clauses_of(node: exp.Expr) -> set[str]:
    return {name for name, value in node.args.items() if value}


def parts_of(table: exp.Table) -> tuple[str, ...]:
    return tuple(part.name for part in table.parts)
