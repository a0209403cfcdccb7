"""Parses a query, or a MERGE, UPDATE or DELETE, with PostgreSQL's own parser. No message here quotes the input."""

from dataclasses import dataclass, field
from datetime import datetime

import pgparse

from carbon_ingest.compiler.nodes import Node, is_star, opened, walk
from carbon_ingest.compiler.refusals import too_deep, unsupported
from carbon_ingest.errors import RefusedError, UsageError
from carbon_ingest.sql.lexicon import Token, place, scan
from carbon_ingest.sql.versions import as_time, as_version

_CHANGES = {"MergeStmt", "UpdateStmt", "DeleteStmt"}
_WRITES = {*_CHANGES, "InsertStmt", "intoClause", "lockingClause"}
_QUERY_WORDS = ("select", "values", "with", "table")
# PostgreSQL's parser recurses for each operator of a chain, and does not check its stack.
_MOST_OPERATORS = 2_000


@dataclass(frozen=True)
class ParsedSql:
    """As it was written, and as it was parsed. Nothing changes the tree."""

    text: str
    tree: Node = field(compare=False, repr=False)

    @classmethod
    def of(cls, text: str) -> ParsedSql:
        return parse_query(text, 0, len(text))


def _words(tokens: list[Token]) -> list[str]:
    return [token.text if token.kind in ("word", "symbol") else "" for token in tokens]


def _version(tokens: list[Token]) -> tuple[int | str | datetime, int]:
    """Reads `FOR VERSION AS OF value` or `FOR TIMESTAMP AS OF value`. Also gives the number of its tokens."""
    at = 5 if _words(tokens[4:5]) in (["timestamp"], ["timestamptz"], ["date"]) else 4
    if len(tokens) <= at or tokens[at].kind not in ("string", "number"):
        raise UsageError("Time travel takes FOR VERSION AS OF snapshot_id or 'tag', or FOR TIMESTAMP AS OF 'a time'.")
    has_cast = _words(tokens[at + 1 : at + 3]) == [":", ":"] or _words(tokens[at + 1 : at + 2]) == ["::"]
    length = at + 1 + has_cast * (2 if tokens[at + 1 :] and tokens[at + 1].text == "::" else 3)
    return (as_version if tokens[1].text == "version" else as_time)(tokens[at].text), min(length, len(tokens))


def _excepted(tokens: list[Token]) -> tuple[list[str], int] | None:
    """Reads `EXCEPT (column, ...)` after a star."""
    words = _words(tokens)
    end = words.index(")") if ")" in words else 0
    names = tokens[2:end:2]
    if not names or set(words[3:end:2]) - {","} or words[2] in _QUERY_WORDS:
        return None
    return ([token.text for token in names], end + 1) if all(t.kind in ("word", "name") for t in names) else None


class _Extensions:
    """Takes out of the text what PostgreSQL's grammar lacks, and puts it on the nodes of the tree."""

    def __init__(self, text: str) -> None:
        tokens, _ = scan(text)
        words = _words(tokens)
        _check_chains(tokens)
        self.text, self._added, self._found, end = "", list[int](), list[tuple[int, str, object]](), 0
        for at, token in enumerate(tokens):
            found: tuple[object, int] | None = None
            if words[at : at + 4] in (["for", "version", "as", "of"], ["for", "timestamp", "as", "of"]):
                key, found = "version", _version(tokens[at : at + 9])
            elif at and words[at - 1 : at + 2] == ["*", "except", "("]:
                key, found = "except", _excepted(tokens[at:])
            elif words[at : at + 2] == ["default", "."] and words[at - 1] != ".":
                self.text, end = f'{self.text}{text[end : token.start]}"default"', token.end
                self._added.append(len(self.text))
            if found:
                self.text, end = self.text + text[end : token.start], tokens[at + found[1] - 1].end
                self._found.append((len(self.text.encode()), key, found[0]))
                self.text += " " * (end - token.start)
        self.text += text[end:]

    def offset_as_written(self, offset: int) -> int:
        return offset - 2 * sum(added <= offset for added in self._added)

    def attach(self, tree: Node) -> None:
        nodes = list(walk(tree)) if self._found else []
        holders = {
            "version": [node for node in nodes if "relname" in node],
            "except": [node["ColumnRef"] for node in nodes if is_star(node)],
        }
        for offset, key, value in self._found:
            before = [node for node in holders[key] if node["location"] < offset]
            holder = max(before, key=lambda node: node["location"], default=None)
            between = _words(scan(self.text.encode()[holder["location"] : offset].decode())[0]) if holder else []
            is_astray = (
                key == "version" and len([word for word in between if word not in (".", "as")]) - between.count(".") > 2
            )
            if holder is None or key in holder or is_astray:
                raise UsageError("FOR VERSION AS OF and FOR TIMESTAMP AS OF follow the name of a table.")
            holder[key] = value


def _check_chains(tokens: list[Token]) -> None:
    """Counts the operators and set operations that could stand one inside the next."""
    chains = [0]
    for word in _words(tokens):
        if word in ("(", "["):
            chains.append(chains[-1])
        elif word in (")", "]") and len(chains) > 1:
            chains.pop()
        elif word in (",", "and", "or", "when"):
            chains[-1] = chains[-2] if len(chains) > 1 else 0
        elif word == "not" or (word and not word[0].isalpha() and word != "."):
            chains[-1] += 1
        if chains[-1] > _MOST_OPERATORS:
            raise too_deep()
    if (
        sum(
            word in ("union", "intersect", "except", "join", "is", "at", "collate", "isnull", "notnull")
            for word in _words(tokens)
        )
        > 2 * _MOST_OPERATORS
    ):
        raise too_deep()


def _parse(script: str, start: int, end: int) -> Node:
    extensions = _Extensions(script[start:end])
    try:
        statements = pgparse.parse(extensions.text)
    except pgparse.PGQueryError as error:
        where = place(script, start + extensions.offset_as_written(max(error.position - 1, 0)))
        cause = error.message.partition(" at ")[0]
        said = "" if cause == "syntax error" or '"' in cause else f": {cause}"
        raise UsageError(f"Syntax error in the query at {where}{said}.") from None
    except RecursionError:
        raise too_deep() from None
    if len(statements) != 1:
        raise UsageError(f"Syntax error at {place(script, start)}: expected one query.")
    tree: Node = statements[0]["stmt"]
    extensions.attach(tree)
    if any(node.keys() & _WRITES for node in walk(opened(tree)[1])):
        raise RefusedError("A query may only read.", "Remove its INTO, FOR UPDATE or data-changing WITH.")
    return tree


def parse_query(script: str, start: int, end: int) -> ParsedSql:
    tree = _parse(script, start, end)
    if "SelectStmt" not in tree:
        raise UsageError(f"Syntax error at {place(script, start)}: expected a query.")
    return ParsedSql(script[start:end], tree)


def parse_change(script: str, start: int, end: int) -> ParsedSql:
    kind, fields = opened(tree := _parse(script, start, end))
    if kind not in _CHANGES:
        raise UsageError(f"Syntax error at {place(script, start)}: expected MERGE INTO, UPDATE or DELETE FROM.")
    if "returningList" in fields:
        raise unsupported("RETURNING", "Query the table afterwards.")
    if "version" in fields["relation"]:
        raise RefusedError("An earlier snapshot cannot be changed.")
    return ParsedSql(script[start:end], tree)
