"""PostgreSQL's regular expressions, LIKE and SIMILAR TO, translated for the `regex` library and for DuckDB's RE2."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

import regex

from carbon_ingest.compiler.refusals import failed, unsupported

_LONGEST_SECONDS = 10
_SPACE = r"\t-\r \u1680\u2000-\u2006\u2008-\u200a\u2028\u2029\u205f\u3000"
_ALPHANUMERIC = r"\p{Alphabetic}\p{Nd}"
_WORD = f"[{_ALPHANUMERIC}_]"
_CLASSES = {
    "alnum": _ALPHANUMERIC,
    "alpha": f"[[{_ALPHANUMERIC}]--[0-9]]",
    "word": f"{_ALPHANUMERIC}_",
    "digit": "0-9",
    "upper": r"\p{Uppercase}\p{Lt}",
    "lower": r"\p{Lowercase}",
    "space": _SPACE,
    "blank": r" \t",
    "xdigit": "0-9A-Fa-f",
    "ascii": r"\x00-\x7f",
    "cntrl": r"\x00-\x1f\x7f-\x9f",
    "print": r"[^\p{Cc}\p{Cn}\u2028\u2029]",
    "graph": rf"[^\p{{Cc}}\p{{Cn}}{_SPACE}]",
    "punct": rf"[^\p{{Cc}}\p{{Cn}}{_SPACE}{_ALPHANUMERIC}]",
}
_SHORTHANDS = {"d": "digit", "s": "space", "w": "word"}
_WORD_START, _WORD_END = f"(?<!{_WORD})(?={_WORD})", f"(?<={_WORD})(?!{_WORD})"
_ANCHORS = {"A": r"\A", "Z": r"\Z", "m": _WORD_START, "M": _WORD_END, "y": f"(?:{_WORD_START}|{_WORD_END})"}
_ANCHORS["Y"] = f"(?!{_ANCHORS['y']})"
_CHARACTERS = dict(zip("abBefnrtv", "\a\b\\\x1b\f\n\r\t\v", strict=True))
_ESCAPE = r"\\(?:u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|x[0-9a-fA-F]+|[0-9]+|.)"
_MEMBER = re.compile(rf"\[:[a-z]*:\]|\[[.=]|{_ESCAPE}|.", re.DOTALL)
_TOKEN = re.compile(
    rf"(?P<set>\[\^?+\]?+(?:\[:[a-z]*:\]|\\.|[^\]\\])*+\])|(?P<repeat>(?:[*+?]|\{{[0-9]+(?:,[0-9]*)?\}})\??)"
    rf"|(?P<open>\((?:\?(?::|<?[=!]))?)|(?P<escape>{_ESCAPE})|\{{[0-9]|.",
    re.DOTALL,
)


@dataclass(frozen=True)
class Pattern:
    compiled: regex.Pattern[str]
    for_re2: str | None
    """None if RE2 cannot tell whether it matches."""
    has_known_extent: bool
    """False if PostgreSQL, which weighs the whole expression, might match another stretch of the text than we do."""


def _bad(cause: str) -> Exception:
    return failed(f"a regular expression is not valid: {cause}")


def _literal(character: str) -> str:
    return character if character.isalnum() or not character.isascii() else f"\\x{ord(character):02x}"


def _escaped(token: str) -> str:
    """The character that an escape stands for."""
    if len(token) > 2 and token[1] in "uUx" and 0 < int(token[2:], 16) <= 0x10FFFF:
        return chr(int(token[2:], 16))
    if token[1] in _CHARACTERS:
        return _CHARACTERS[token[1]]
    if token[1] in "0123456789c":
        raise unsupported("An octal or control escape in a regular expression", "Write it as \\uXXXX.")
    if token[1].isalnum() and token[1].isascii():
        raise _bad("it has an unknown escape")
    return token[1]


def _set(token: str, ignores_case: bool, stops_at_newline: bool) -> str:
    is_negated = token[1] == "^"
    members, parts = _MEMBER.findall(token[1 + is_negated : -1]), []
    for index, member in enumerate(members):
        if member in ("[.", "[="):
            raise unsupported("A collating element in a regular expression")
        if member.startswith("[:"):
            name = "alpha" if ignores_case and member[2:-2] in ("upper", "lower") else member[2:-2]
            if name not in _CLASSES:
                raise _bad("it has an unknown character class")
            parts.append(_CLASSES[name])
        elif member[0] == "\\" and member[1].lower() in _SHORTHANDS:
            listed = _CLASSES[_SHORTHANDS[member[1].lower()]]
            parts.append(listed if member[1].islower() else f"[^{listed}]")
        elif member == "-" and 0 < index < len(members) - 1:
            if any(len(end) > 1 and end[1] in ":dswDSW" for end in (members[index - 1], members[index + 1])) or (
                parts[-2:-1] == ["-"]
            ):
                raise _bad("it has an invalid range of characters")
            parts.append("-")
        else:
            parts.append(_literal(_escaped(member) if member[0] == "\\" else member))
    return f"[{'^' * is_negated}{''.join(parts)}{r'\n' if is_negated and stops_at_newline else ''}]"


def _translated(text: str, ignores_case: bool, newline: str) -> Iterator[tuple[str, str]]:
    """Each token's kind and its translation."""
    stops, anchors, previous = newline in "nmp", newline in "nmw", "open"
    for found in _TOKEN.finditer(text):
        token, kind = found[0], found.lastgroup or "atom"
        if kind == "set":
            token = _set(token, ignores_case, stops)
        elif kind == "repeat":
            if previous in ("open", "repeat", "or", "anchor") or any(int(n) > 255 for n in re.findall("[0-9]+", token)):
                raise _bad("a quantifier is out of place, or counts past 255")
        elif kind == "escape" and token[1] in _ANCHORS:
            kind, token = "anchor", _ANCHORS[token[1]]
        elif kind == "escape" and token[1].lower() in _SHORTHANDS:
            token = f"[{'^' * token[1].isupper()}{_CLASSES[_SHORTHANDS[token[1].lower()]]}]"
        elif kind == "escape":
            token = f"\\g<{token[1]}>" if re.fullmatch(r"\\[1-9]", token) else _literal(_escaped(token))
        elif token in ("^", "$"):
            kind, token = "anchor", f"(?m:{token})" if anchors else r"\A" if token == "^" else r"\Z"
        elif token == ".":
            token = r"[^\n]" if stops else "."
        elif token == "|":
            kind = "or"
        elif kind != "open" and token != ")":
            if token in ("[", "\\") or len(token) > 1:
                raise _bad("a bracket, brace or escape is not finished")
            token = _literal(token)
        yield (previous := kind), token


@lru_cache(maxsize=256)
def compiled(text: str, flags: str = "") -> Pattern:
    if text.startswith("***="):
        text, flags = text[4:], flags + "q"
    elif "q" not in flags and (found := re.match(r"\(\?([a-z]+)\)", text)):
        text, flags = text[found.end() :], flags + found[1]
    if set(flags) & set("bex"):
        raise unsupported("A regular expression with the flag b, e or x")
    if set(flags) - set("cimnpqstw"):
        raise _bad("it has an unknown flag, or g where there can be one match only")
    ignores_case, newline = flags.rfind("i") > flags.rfind("c"), re.sub("[^mnpsw]", "", f"s{flags}")[-1]
    tokens = [("atom", _literal(c)) for c in text] if "q" in flags else list(_translated(text, ignores_case, newline))
    source = "".join(token for _, token in tokens)
    repeats = {len(token) > 1 and token[-1] == "?" for kind, token in tokens if kind == "repeat"}
    has_choice = ("or", "|") in tokens
    is_plain = not re.search(r"\\[pgu]|\(\?<?[=!]|(?<!\\)\[[^\]]*\[", source) and (source.isascii() or not ignores_case)
    # POSIX's rule, which PostgreSQL follows, takes the longest match and not the first.
    options = f"(?s{'i' * ignores_case})"
    try:
        pattern = regex.compile(f"(?V1-f){options}{source}", 0 if True in repeats else regex.POSIX)
    except regex.error:
        raise _bad("its brackets, ranges or back references do not fit") from None
    for_re2 = options + source.replace(r"\Z", r"\z") if is_plain and source.count("{") < 2 else None
    return Pattern(pattern, for_re2, True not in repeats or (repeats == {True} and not has_choice))


def _matches(
    text: str, pattern: str, flags: str, start: int = 1, *, needs_extent: bool = True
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
            yield match
            at = match.end() + (match.end() == match.start())
    except TimeoutError:
        raise failed(f"a regular expression took over {_LONGEST_SECONDS} seconds for one value") from None


def is_match(text: str, pattern: str, flags: str = "") -> bool:
    return any(_matches(text, pattern, flags, needs_extent=False))


def _groups(match: regex.Match[str]) -> list[str | None]:
    return list(match.groups() or [match[0]])


def first_groups(text: str, pattern: str, flags: str = "") -> list[str | None] | None:
    return next(map(_groups, _matches(text, pattern, flags)), None)


def all_groups(text: str, pattern: str, flags: str = "") -> list[list[str | None]]:
    return list(islice(map(_groups, _matches(text, pattern, flags.replace("g", ""))), None if "g" in flags else 1))


def substring(text: str, pattern: str) -> str | None:
    return (first_groups(text, pattern) or [None])[0]


def count(text: str, pattern: str, start: int = 1, flags: str = "") -> int:
    return sum(1 for _ in _matches(text, pattern, flags, start))


def _span(text: str, pattern: str, start: int, number: int, flags: str, group: int) -> tuple[int, int]:
    if number < 1 or group < 0:
        raise failed("a match's number must be 1 or more, and a group's 0 or more")
    match = next(islice(_matches(text, pattern, flags, start), number - 1, None), None)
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
    matches = _matches(text, pattern, flags.replace("g", ""), start)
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
        raise unsupported("A capture in a SIMILAR pattern", "Use substring(text FROM 'a regular expression').")
    return "^(?:" + "".join(special.get(token, token) for token in tokens) + ")$"
