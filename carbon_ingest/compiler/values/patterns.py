"""What PostgreSQL does with regular expressions, LIKE and SIMILAR TO."""

import re
from collections.abc import Iterator
from itertools import islice

import regex

from carbon_ingest.compiler.refusals import failed, unsupported
from carbon_ingest.compiler.values.regex_syntax import compiled

_LONGEST_SECONDS = 10


def _matches(
    text: str, pattern: str, flags: str, start: int = 1, *, needs_extent: bool = True, needs_groups: bool = False
) -> Iterator[regex.Match[str]]:
    found, at = compiled(pattern, flags), start - 1
    if needs_extent and not found.has_known_extent:
        raise unsupported(
            "A regular expression that mixes lazy quantifiers with greedy ones or with |",
            "PostgreSQL gives all of it one greediness. Use a negated class, such as [^,]*, in place of .*?",
        )
    if at < 0:
        raise failed("a regular expression's start must be 1 or more")
    try:
        while at <= len(text) and (match := found.compiled.search(text, at, timeout=_LONGEST_SECONDS)):
            if needs_groups and not found.has_known_groups(match):
                raise unsupported(
                    "A regular expression whose groups could divide the match in several ways",
                    "Make the alternatives start differently, and use (?:...) inside a group that is repeated.",
                )
            yield match
            at = match.end() + (match.end() == match.start())
    except TimeoutError:
        raise failed(f"a regular expression took over {_LONGEST_SECONDS} seconds for one value") from None


def is_match(text: str, pattern: str, flags: str = "") -> bool:
    return any(_matches(text, pattern, flags, needs_extent=False))


def _groups(match: regex.Match[str]) -> list[str | None]:
    return list(match.groups() or [match[0]])


def first_groups(text: str, pattern: str, flags: str = "") -> list[str | None] | None:
    return next(map(_groups, _matches(text, pattern, flags, needs_groups=True)), None)


def all_groups(text: str, pattern: str, flags: str = "") -> list[list[str | None]]:
    return list(
        islice(
            map(_groups, _matches(text, pattern, flags.replace("g", ""), needs_groups=True)),
            None if "g" in flags else 1,
        )
    )


def substring(text: str, pattern: str) -> str | None:
    return (first_groups(text, pattern) or [None])[0]


def count(text: str, pattern: str, start: int = 1, flags: str = "") -> int:
    return sum(1 for _ in _matches(text, pattern, flags, start))


def _span(text: str, pattern: str, start: int, number: int, flags: str, group: int) -> tuple[int, int]:
    if number < 1 or group < 0:
        raise failed("a match's number must be 1 or more, and a group's 0 or more")
    match = next(islice(_matches(text, pattern, flags, start, needs_groups=group > 0), number - 1, None), None)
    if match is None or group > max(len(match.groups()), 1):
        return -1, -1
    return match.span(group if match.groups() else 0)


def nth_match(text: str, pattern: str, start: int = 1, number: int = 1, flags: str = "", group: int = 0) -> str | None:
    begin, end = _span(text, pattern, start, number, flags, group)
    return None if begin < 0 else text[begin:end]


def position(
    text: str, pattern: str, start: int = 1, number: int = 1, wants_end: int = 0, flags: str = "", group: int = 0
) -> int:
    if wants_end not in (0, 1):
        raise failed("regexp_instr's endoption is 0 or 1")
    return _span(text, pattern, start, number, flags, group)[wants_end] + 1


def replace_nth(text: str, pattern: str, new: str, start: int, number: int, flags: str = "") -> str:
    """A `number` of 0 replaces every match."""
    if number < 0:
        raise failed("a match's number must be 0 or more")
    pieces, end, template = [], 0, re.split(r"\\([1-9&\\])", new)
    matches = _matches(text, pattern, flags.replace("g", ""), start, needs_groups=len(template) > 1)
    for match in islice(matches, number - 1, number) if number else matches:
        groups = {"&": match[0], "\\": "\\"} | {str(index): group for index, group in enumerate(match.groups(""), 1)}
        pieces.append(text[end : match.start()])
        pieces += [groups.get(piece, "") if index % 2 else piece for index, piece in enumerate(template)]
        end = match.end()
    return "".join(pieces) + text[end:]


def replace(text: str, pattern: str, new: str, flags: str = "") -> str:
    return replace_nth(text, pattern, new, 1, 0 if "g" in flags else 1, flags)


def split(text: str, pattern: str, flags: str = "") -> list[str]:
    pieces, end = [], 0
    for match in _matches(text, pattern, flags):
        if match.start() < len(text) and match.end() > end:
            pieces.append(text[end : match.start()])
            end = match.end()
    return [*pieces, text[end:]]


def like_escape(pattern: str, escape: str) -> str:
    """The LIKE pattern with a backslash as its escape character."""
    if len(escape) > 1:
        raise failed("an ESCAPE is one character, or none")
    if not escape:
        return pattern.replace("\\", "\\\\")
    return re.sub(
        rf"{re.escape(escape)}(.?)|\\",
        lambda found: "\\" + ("\\" if found[1] is None else found[1]),
        pattern,
        flags=re.S,
    )


def similar_to(pattern: str, escape: str = "\\") -> str:
    """The regular expression for a SIMILAR TO pattern."""
    special = {"%": ".*", "_": ".", "(": "(?:", ".": r"\.", "^": r"\^", "$": r"\$", "\\": ""}
    tokens = re.findall(r"\[\^?\]?(?:\[:[a-z]*:\]|\\.|[^\]])*\]|\\.|.", like_escape(pattern, escape), re.DOTALL)
    if '\\"' in tokens:
        raise unsupported("A separator in the pattern of SIMILAR TO", "Remove it.")
    return "^(?:" + "".join(special.get(token, token) for token in tokens) + ")$"


def similar_part(text: str | None, pattern: str | None, escape: str | None) -> str | None:
    """`substring(text SIMILAR pattern ESCAPE escape)`: the shortest first part, and then the longest second one."""
    if pattern is None or escape is None:
        return None
    parts, escaped = [""], like_escape(pattern, escape)
    for token in re.findall(r"\\.|.", escaped, re.DOTALL):
        parts = [*parts, ""] if token == '\\"' else [*parts[:-1], parts[-1] + token]
    if len(parts) > 3:
        raise failed("a SIMILAR pattern has more than two separators")
    parts = ["", *parts, ""] if len(parts) == 1 else [*parts, ""][:3]
    before, wanted, after = (compiled(similar_to(part)).compiled for part in parts)
    if text is None:
        return None
    ends = [end for end in range(len(text), -1, -1) if after.match(text[end:])]
    starts = (start for start in range(len(text) + 1) if before.match(text[:start]))
    return next(
        (text[start:end] for start in starts for end in ends if end >= start and wanted.match(text[start:end])), None
    )


def _any_case(text: str) -> str:
    return f"***={text}"


def citext_part(text: str, separator: str, number: int) -> str | None:
    parts = split(text, _any_case(separator), "i")
    return parts[number - 1] if 0 < number <= len(parts) else None


def citext_replace(text: str, old: str, new: str) -> str:
    return replace(text, _any_case(old), new, "gi")
