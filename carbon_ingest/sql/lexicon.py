"""Turns text into tokens. No message here or in the parser quotes the input, which may hold a secret."""

import re
from dataclasses import dataclass
from typing import ClassVar, Literal

from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import TokenError
from sqlglot.tokenizer_core import TokenType

from carbon_ingest.errors import UsageError

MAX_SCRIPT_BYTES = 1_048_576
MAX_NESTING = 32

TokenKind = Literal["word", "name", "string", "number", "symbol"]

_KINDS: dict[TokenType, TokenKind] = {
    TokenType.IDENTIFIER: "name",
    TokenType.STRING: "string",
    TokenType.BYTE_STRING: "string",
    TokenType.HEREDOC_STRING: "string",
    TokenType.NUMBER: "number",
}
_ASCII_LOWER = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz")


class _Tokenizer(Postgres.Tokenizer):
    """PostgreSQL's quoting and comments, with every keyword left as a plain word."""

    KEYWORDS: ClassVar[dict[str, TokenType]] = {}
    COMMANDS: ClassVar[set[TokenType]] = set()


@dataclass(frozen=True)
class Token:
    kind: TokenKind
    text: str
    start: int
    end: int


def fold(word: str) -> str:
    """Lower case as PostgreSQL folds names: ASCII letters only."""
    return word.translate(_ASCII_LOWER)


def place(text: str, offset: int) -> str:
    line_start = text.rfind("\n", 0, offset) + 1
    return f"line {text.count(chr(10), 0, offset) + 1}, column {offset - line_start + 1}"


def scan(text: str) -> tuple[list[Token], bool]:
    """The tokens, and whether the text ended outside any quote or comment."""
    tokenizer, closed = _Tokenizer(dialect="postgres"), True
    try:
        tokenizer.tokenize(text)
    except TokenError:
        closed = False
    tokens = []
    for raw in tokenizer.tokens:
        kind = _KINDS.get(raw.token_type) or ("word" if re.fullmatch(r"[^\W\d][\w$]*", raw.text) else "symbol")
        tokens.append(Token(kind, fold(raw.text) if kind == "word" else raw.text, raw.start, raw.end + 1))
    return tokens, closed


def split(text: str) -> list[list[Token]]:
    """The tokens of each statement in a script that is within the limits."""
    if len(text.encode(errors="replace")) > MAX_SCRIPT_BYTES:
        raise UsageError(f"The script is larger than the limit of {MAX_SCRIPT_BYTES:,} bytes.", "Send it in parts.")
    if bad := re.search("[\0\ud800-\udfff]", text):
        raise UsageError(f"The text at {place(text, bad.start())} is not UTF-8.", "Save the script as UTF-8.")
    tokens, closed = scan(text)
    if not closed:
        rest = text[tokens[-1].end if tokens else 0 :].lstrip()
        raise UsageError(f"Syntax error at {place(text, len(text) - len(rest))}: a quote or comment is never closed.")
    statements: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        symbol = token.text if token.kind == "symbol" else ""
        depth += (symbol in ("(", "[")) - (symbol in (")", "]"))
        if depth > MAX_NESTING:
            raise UsageError(f"The brackets at {place(text, token.start)} nest deeper than the limit of {MAX_NESTING}.")
        if symbol == ";":
            statements.append([])
            depth = 0
        else:
            statements[-1].append(token)
    return [statement for statement in statements if statement]
