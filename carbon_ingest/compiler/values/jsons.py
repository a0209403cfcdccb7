"""`json` and `jsonb`, held as text: a json as it was written, and a jsonb as PostgreSQL prints it.

A part of either is a slice of that text, so a number keeps its digits.
"""

import json
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, NoReturn

from carbon_ingest.compiler.refusals import failed, invalid
from carbon_ingest.compiler.values import numerics

_KINDS = {"{": "object", "[": "array", '"': "string", "t": "boolean", "f": "boolean", "n": "null"}
_SPACES = " \t\n\r"
_BETWEEN = re.compile(r"[ \t\n\r,:]*")

Path = Sequence[str | None]


def _refuse_constant(word: str) -> NoReturn:
    raise ValueError(word)


_SKIP = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=_refuse_constant)
_FLAT = json.JSONDecoder(parse_float=str, parse_int=str, object_pairs_hook=list)
_READ = json.JSONDecoder(parse_float=numerics.parse, parse_int=Decimal, parse_constant=_refuse_constant)
_TRIM = json.JSONDecoder(parse_float=lambda number: numerics.trimmed(Decimal(number)), parse_int=Decimal)
_ENCODER = json.JSONEncoder(ensure_ascii=False)


def load(text: str, decoder: json.JSONDecoder = _READ) -> Any:
    try:
        return decoder.decode(text)
    except ValueError:
        raise invalid("json", text) from None


def _as_text(value: str) -> str:
    if re.search("[\0\ud800-\udfff]", value):
        raise failed("a JSON string has \\u0000 or half of a surrogate pair, which text cannot hold")
    return value


def quoted(value: str) -> str:
    return _ENCODER.encode(_as_text(value))


def _in_order(value: dict[str, Any]) -> list[str]:
    """A jsonb keeps shorter keys first."""
    return sorted(value, key=lambda key: (len(key.encode(errors="replace")), key))


def dump(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{quoted(key)}: {dump(value[key])}" for key in _in_order(value)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(dump, value)) + "]"
    if isinstance(value, Decimal):
        return numerics.text_of(value)
    return quoted(value) if isinstance(value, str) else _ENCODER.encode(value)


def parse_json(text: str) -> str:
    load(text, _SKIP)
    return text


def parse_jsonb(text: str) -> str:
    return dump(load(text))


def kind_of(text: str) -> str:
    return _KINDS.get(text.lstrip(_SPACES)[0], "number")


def _parts(text: str) -> Iterator[str]:
    """The elements of an array, or the keys and values of an object in turn."""
    text, at = text.strip(_SPACES), 1
    while (between := _BETWEEN.match(text, at)) and (start := between.end()) < len(text) - 1:
        at = _SKIP.raw_decode(text, start)[1]
        yield text[start:at]


def elements(text: str) -> list[str]:
    if kind_of(text) != "array":
        raise failed("a JSON value is not an array", "Filter on jsonb_typeof or json_typeof first.")
    return list(_parts(text))


def members(text: str) -> list[list[str]]:
    if kind_of(text) != "object":
        raise failed("a JSON value is not an object", "Filter on jsonb_typeof or json_typeof first.")
    parts = _parts(text)
    return [[_as_text(load(key)), value] for key, value in zip(parts, parts, strict=True)]


def unquoted(text: str | None) -> str | None:
    """What the operators that return text give."""
    if text is None or kind_of(text) == "null":
        return None
    return _as_text(load(text)) if kind_of(text) == "string" else text.strip(_SPACES)


def member_texts(text: str) -> list[list[str | None]]:
    """As `members`, with each value as text. Most objects are flat, and those are read in one go."""
    pairs = _FLAT.decode(text) if kind_of(text) == "object" and "\\u" not in text else None
    if pairs is None or not all(value is None or isinstance(value, str | bool) for _, value in pairs):
        return [[key, unquoted(value)] for key, value in members(text)]
    return [[key, str(value).lower() if isinstance(value, bool) else value] for key, value in pairs]


def field(text: str, key: str) -> str | None:
    return dict(members(text)).get(key) if kind_of(text) == "object" else None


def element(text: str, index: int) -> str | None:
    found = elements(text) if kind_of(text) == "array" else []
    return found[index] if -len(found) <= index < len(found) else None


def jsonb_element(text: str, index: int) -> str | None:
    """To `->`, a jsonb scalar is an array of one."""
    return element(text if kind_of(text) in ("array", "object") else f"[{text}]", index)


def _index(step: str) -> int | None:
    return int(step) if re.fullmatch(r"\s*[+-]?[0-9]{1,10}", step) else None


def at_path(text: str, path: Path) -> str | None:
    """Of a json's repeated keys, the last that leads anywhere counts."""
    if not path or path[0] is None:
        return None if path else text.strip(_SPACES)
    if kind_of(text) == "object":
        found = (at_path(value, path[1:]) for key, value in reversed(members(text)) if key == path[0])
        return next(filter(None, found), None)
    index = _index(path[0])
    inner = None if index is None else element(text, index)
    return inner and at_path(inner, path[1:])


def at_steps(text: str, steps: Sequence[str | int], *, is_jsonb: bool) -> str | None:
    """What `->` gives, when it is applied for each step."""
    found: str | None = text
    for step in steps:
        found = found and (
            field(found, step) if isinstance(step, str) else (jsonb_element if is_jsonb else element)(found, step)
        )
    return found


def scalar(text: str, kind: str) -> str | None:
    """For a cast of a jsonb to a number or a boolean."""
    if kind_of(text) not in (kind, "null"):
        raise failed(f"a jsonb {kind_of(text)} cannot be cast to a {kind}", "Take it as text with ->>, and cast that.")
    return unquoted(text)


def _key(value: Any) -> str:
    if isinstance(value, dict):
        return f"5{len(value):09}" + "".join(_key(key) + _key(value[key]) for key in _in_order(value))
    if isinstance(value, list):
        return f"4{len(value):09}" + "".join(map(_key, value))
    if isinstance(value, str):
        return f"1{value.encode().hex()}!"
    return "0" if value is None else f"3{value:d}" if isinstance(value, bool) else f"2{numerics.sort_key(value)}"


def sort_key(text: str) -> str:
    """Objects, then arrays, booleans, numbers, strings and null, from the largest down. An empty array is below all."""
    return "" if text == "[]" else _key(load(text))


def without_trailing_zeros(text: str) -> str:
    """Two jsonbs are equal if this is."""
    return dump(_TRIM.decode(text))


def _contains(outer: Any, inner: Any) -> bool:
    if type(outer) is not type(inner):
        return False
    if isinstance(outer, dict):
        return all(key in outer and _contains(outer[key], value) for key, value in inner.items())
    if isinstance(outer, list):
        return all(any(_contains(held, wanted) for held in outer) for wanted in inner)
    return bool(outer == inner)


def contains(outer: str, inner: str) -> bool:
    is_scalar_in_array = kind_of(outer) == "array" and kind_of(inner) not in ("array", "object")
    return _contains(load(outer), [load(inner)] if is_scalar_in_array else load(inner))


def has_keys(text: str, keys: Path) -> list[bool]:
    value = load(text)
    return [key in value if isinstance(value, dict | list) else key == value for key in keys if key is not None]


def concatenated(first: str, second: str) -> str:
    left, right = load(first), load(second)
    if isinstance(left, dict) and isinstance(right, dict):
        return dump(left | right)
    return dump([item for side in (left, right) for item in (side if isinstance(side, list) else [side])])


def _container(text: str) -> Any:
    value = load(text)
    if not isinstance(value, dict | list):
        raise failed("a jsonb scalar has no parts to change")
    return value


def without_keys(text: str, keys: Path) -> str:
    value, unwanted = _container(text), [key for key in keys if key is not None]
    if isinstance(value, dict):
        return dump({key: item for key, item in value.items() if key not in unwanted})
    return dump([item for item in value if item not in unwanted])


def without_element(text: str, index: int) -> str:
    if kind_of(text) != "array":
        raise failed("only a jsonb array has elements to delete by number")
    return edited(text, [str(index)], None, "delete")


def edited(text: str, path: Path, new: str | None, how: str) -> str:
    """`how` is 'delete', 'replace', 'set' (which may also add), 'before' or 'after'."""
    root = holder = _container(text)
    for depth, step in enumerate(path if root or how not in ("delete", "replace") else (), 1):
        if step is None:
            raise failed("a JSON path has a NULL")
        if not isinstance(holder, dict | list):
            break
        key: Any = step if isinstance(holder, dict) else _index(step)
        if key is None:
            raise failed("a JSON path has a step into an array that is not an integer")
        exists = key in holder if isinstance(holder, dict) else -len(holder) <= key < len(holder)
        if depth == len(path):
            _edit(holder, key, exists, new and load(new), how)
        elif exists:
            holder = holder[key]
        else:
            break
    return dump(root)


def _edit(holder: Any, key: Any, exists: bool, new: Any, how: str) -> None:
    if how in ("delete", "replace") and not exists:
        return
    if how == "delete":
        del holder[key]
    elif isinstance(holder, dict) and exists and how in ("before", "after"):
        raise failed("jsonb_insert cannot replace a key", "Use jsonb_set.")
    elif isinstance(holder, dict) or (exists and how in ("replace", "set")):
        holder[key] = new
    else:
        holder.insert(key % len(holder) + (how == "after") if exists else key, new)


def without_nulls(text: str) -> str:
    """With no spaces, as json_strip_nulls prints it."""
    if kind_of(text) == "object":
        kept = [f"{quoted(key)}:{without_nulls(value)}" for key, value in members(text) if value != "null"]
        return "{" + ",".join(kept) + "}"
    if kind_of(text) == "array":
        return "[" + ",".join(map(without_nulls, elements(text))) + "]"
    return parse_jsonb(text) if kind_of(text) == "string" else text.strip(_SPACES)


def pretty(text: str, indent: str = "") -> str:
    inner = indent + "    "
    if kind_of(text) == "object":
        lines = [f"{quoted(key)}: {pretty(value, inner)}" for key, value in members(text)]
    elif kind_of(text) == "array":
        lines = [pretty(value, inner) for value in elements(text)]
    else:
        return text
    return text[0] + ",".join(f"\n{inner}{line}" for line in lines) + f"\n{indent}{text[-1]}"


def is_valid(text: str, kind: str) -> bool:
    try:
        _SKIP.decode(text)
    except ValueError:
        return False
    return kind in ("any", kind_of(text)) or (kind == "scalar" and kind_of(text) not in ("array", "object"))
