"""Translates PostgreSQL's regular expressions for the `regex` library, and for DuckDB's RE2."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, pairwise

import regex

from carbon_ingest.compiler.refusals import failed, unsupported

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
_ASCII_CLASSES = {_ALPHANUMERIC: "A-Za-z0-9", _SPACE: r"\t-\r ", _CLASSES["upper"]: "A-Z", _CLASSES["lower"]: "a-z"}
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


Token = tuple[str, str]
"""Its kind, and its translation."""


@dataclass(frozen=True)
class Pattern:
    compiled: regex.Pattern[str]
    reversed_choices: regex.Pattern[str] | None
    """The same expression with its alternatives the other way round, if that could change what its groups match."""
    has_known_extent: bool
    """False if PostgreSQL, which weighs the whole expression, might match another stretch of the text than we do."""
    repeats_inner_group: bool
    for_re2: str | None
    """For ASCII text. None if RE2 cannot tell whether it matches."""
    is_sequence: bool
    """It has no alternatives, and repeats only single characters, greedily. Every engine then matches the same stretches."""

    can_be_empty: bool

    def has_known_groups(self, match: regex.Match[str]) -> bool:
        """PostgreSQL gives each group in turn its longest part, and forgets what an earlier repetition matched."""
        other = self.reversed_choices and self.reversed_choices.search(match.string, match.start(), timeout=10)
        return not self.repeats_inner_group and (
            not other or all(other.span(name) == match.span(name) for name in match.groupdict())
        )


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


def _ordered(tokens: Iterator[Token], is_reversed: bool) -> str:
    """Writes the tokens up to the end of their group. Alternatives that are plain words go longest first."""
    branches, lengths, are_words = [""], [0], True
    for kind, token in tokens:
        if (kind, token) == ("atom", ")"):
            break
        if kind == "or":
            branches, lengths = [*branches, ""], [*lengths, 0]
            continue
        are_words &= kind in ("atom", "set", "escape") and not token.startswith("\\g")
        branches[-1] += f"{token}{_ordered(tokens, is_reversed)})" if kind == "open" else token
        lengths[-1] += 1
    if are_words:
        return "|".join(branch for _, branch in sorted(zip(lengths, branches, strict=True), reverse=True))
    return "|".join(reversed(branches) if is_reversed else branches)


def _repeats_inner_group(tokens: list[Token]) -> bool:
    opened = list[int]()
    for index, (kind, token) in enumerate(tokens):
        if kind == "open":
            opened.append(index)
        elif (kind, token) == ("atom", ")") and opened:
            inside, following = tokens[opened.pop() + 1 : index], tokens[index + 1 : index + 2]
            is_repeated = following and following[0][0] == "repeat" and following[0][1] != "?"
            if is_repeated and any(inner.startswith("(?P") for _, inner in inside):
                return True
    return False


def _for_re2(source: str) -> str | None:
    for ours, theirs in ((_ANCHORS["y"], r"\b"), (_CLASSES["alpha"], "A-Za-z"), *_ASCII_CLASSES.items()):
        source = source.replace(ours, theirs)
    is_plain = source.isascii() and not re.search(r"\\[pgu]|\(\?<?[=!]|\[[^\]]*\[", source) and source.count("{") < 2
    return source.replace(r"\Z", r"\z") if is_plain else None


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
    numbers = count(1)
    tokens = [(kind, f"(?P<g{next(numbers)}>" if (kind, token) == ("open", "(") else token) for kind, token in tokens]
    repeats = {len(token) > 1 and token[-1] == "?" for kind, token in tokens if kind == "repeat"}
    has_choice, options = ("or", "|") in tokens, f"(?s{'i' * ignores_case})"
    repeats_group = any(a == ("atom", ")") and b[0] == "repeat" for a, b in pairwise(tokens))
    is_sequence = not (has_choice or repeats_group or True in repeats)
    forward, backward = (_ordered(iter(tokens), is_reversed) for is_reversed in (False, True))
    try:
        # POSIX's rule, which PostgreSQL follows, takes the longest match and not the first.
        rule = 0 if True in repeats or is_sequence else regex.POSIX
        regex.compile(f"(?V1){''.join(token for _, token in tokens)}")
        pattern, other = (regex.compile(f"(?V1-f){options}{source}", rule) for source in (forward, backward))
    except regex.error:
        raise _bad("its brackets, ranges or back references do not fit") from None
    return Pattern(
        pattern,
        other if backward != forward else None,
        has_known_extent=True not in repeats or (repeats == {True} and not has_choice),
        repeats_inner_group=_repeats_inner_group(tokens),
        for_re2=_for_re2(options + forward),
        is_sequence=is_sequence,
        can_be_empty=not any(
            kind in ("atom", "set", "escape") and token != ")" and not re.match(r"[*?]|\{0", following)
            for (kind, token), (_, following) in pairwise([*tokens, ("", "")])
        ),
    )
