"""LIKE and regular expressions."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from carbon_ingest.compiler.allow_list.entry import Entry, Python, entries
from carbon_ingest.compiler.callbacks import in_python
from carbon_ingest.compiler.constants import constant
from carbon_ingest.compiler.fragments import Expr, filled, reusing
from carbon_ingest.compiler.types import BOOL, TEXT
from carbon_ingest.compiler.values import patterns, regex_syntax
from carbon_ingest.errors import CarbonError

_IF_ASCII = "CASE WHEN strlen($0) = length($0) THEN {} ELSE $2 END"


def _like(ignores_case: bool, text: Expr, pattern: Expr) -> Expr:
    escape = "" if pattern.is_constant and "\\" not in (pattern.value or "") else r" ESCAPE '\'"
    return filled(BOOL, f"lower($0) LIKE lower($1){escape}" if ignores_case else f"$0 LIKE $1{escape}", text, pattern)


def _constant_pattern(pattern: Expr, flags: str | None) -> regex_syntax.Pattern | None:
    """None unless RE2 can run it. One that is not valid fails only if a row reaches it."""
    with suppress(CarbonError):
        if pattern.is_constant and pattern.value and flags is not None:
            found = regex_syntax.compiled(pattern.value, flags)
            return found if found.for_re2 else None
    return None


def _in_re2(template: str, found: regex_syntax.Pattern, slow: Callable[[Expr], Expr], text: Expr, *more: Expr) -> Expr:
    """RE2 takes the rows that are ASCII, and Python the others."""

    def build(named: Expr) -> Expr:
        other = slow(named)
        return filled(other.type, _IF_ASCII.format(template), named, constant(TEXT, found.for_re2), other, *more)

    return reusing([text], build)


def _matches(flags: str, text: Expr, pattern: Expr) -> Expr:
    def slow(value: Expr) -> Expr:
        return in_python(partial(patterns.is_match, flags=flags), BOOL, value, pattern)

    found = _constant_pattern(pattern, flags)
    return _in_re2("regexp_matches($0, $1)", found, slow, text) if found else slow(text)


def _substring(text: Expr, pattern: Expr) -> Expr:
    def slow(value: Expr) -> Expr:
        return in_python(patterns.substring, TEXT, value, pattern)

    if not ((found := _constant_pattern(pattern, "")) and found.is_sequence):
        return slow(text)
    group = min(found.compiled.groups, 1)
    return _in_re2(f"CASE WHEN regexp_matches($0, $1) THEN regexp_extract($0, $1, {group}) END", found, slow, text)


def _replace(text: Expr, pattern: Expr, new: Expr, *flags: Expr) -> Expr:
    def slow(value: Expr) -> Expr:
        return in_python(patterns.replace, TEXT, value, pattern, new, *flags)

    letters = flags[0].value if flags else ""
    found = _constant_pattern(pattern, letters.replace("g", "") if isinstance(letters, str) else None)
    if not (found and found.is_sequence and new.is_constant and new.value is not None):
        return slow(text)
    # RE2 has its own rules for an empty match, and for any backslash but that of a group which the pattern has.
    groups = "".join(map(str, range(1, min(found.compiled.groups, 9) + 1)))
    if found.can_be_empty or re.search(rf"\\([^{groups}\0]|$)", new.value):
        return slow(text)
    return _in_re2(f"regexp_replace($0, $1, $3, '{'g' * ('g' in letters)}')", found, slow, text, new)


def _operator(
    symbol: str, build: Callable[..., Expr], over: tuple[str, ...], name: str, *, is_sent: bool = False
) -> list[Entry]:
    signature = f"(T, {name} text) -> bool"
    return [
        *entries(symbol + signature, build, over=over, is_sent=is_sent),
        *entries(
            f"!{symbol}{signature}", lambda *given: filled(BOOL, "NOT $0", build(*given)), over=over, is_sent=is_sent
        ),
    ]


_EXACT_CASE, _ANY_CASE = ("text", "bpchar"), ("text", "bpchar", "citext")

ENTRIES: list[Entry] = [
    *_operator("~~", partial(_like, False), _EXACT_CASE, "like", is_sent=True),
    *_operator("~~", partial(_like, True), ("citext",), "like"),
    *_operator("~~*", partial(_like, True), _ANY_CASE, "like"),
    *_operator("~", partial(_matches, ""), _EXACT_CASE, "pattern"),
    *_operator("~", partial(_matches, "i"), ("citext",), "pattern"),
    *_operator("~*", partial(_matches, "i"), _ANY_CASE, "pattern"),
    *entries("like_escape(like text, escape text) -> text", Python(patterns.like_escape)),
    *entries("similar_to_escape(like text, escape text?) -> text", Python(patterns.similar_to)),
    *entries("substring(text, pattern text) -> text", _substring),
    *entries("substring(text, like text, escape text) -> text", Python(patterns.similar_part, takes_null=True)),
    *entries("regexp_like(text, pattern text, flags text?) -> bool", Python(patterns.is_match)),
    *entries("regexp_match(text, pattern text, flags text?) -> text[]", Python(patterns.first_groups)),
    *entries("regexp_matches(text, pattern text, flags text?) -> text[]", Python(patterns.all_groups), kind="set"),
    *entries("regexp_replace(text, pattern text, replacement text, flags text?) -> text", _replace),
    *entries(
        "regexp_replace(text, pattern text, replacement text, start int4, number int4 = '1', flags text?) -> text",
        Python(patterns.replace_nth),
    ),
    *entries("regexp_count(text, pattern text, start int4?, flags text?) -> int4", Python(patterns.count)),
    *entries(
        "regexp_substr(text, pattern text, start int4?, number int4?, flags text?, number int4?) -> text",
        Python(patterns.nth_match),
    ),
    *entries(
        "regexp_instr(text, pattern text, start int4?, number int4?, number int4?, flags text?, number int4?) -> int4",
        Python(patterns.position),
    ),
    *entries("regexp_split_to_array(text, pattern text, flags text?) -> text[]", Python(patterns.split)),
    *entries("regexp_split_to_table(text, pattern text, flags text?) -> text", Python(patterns.split), kind="set"),
]
