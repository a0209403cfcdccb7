"""Reads parts of JSON at constant paths in DuckDB, for the rows in which that is sure to give PostgreSQL's text.

DuckDB reads a fraction through a double, prints objects in its own way, and takes the first of repeated keys.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from carbon_ingest.compiler.callbacks import in_python
from carbon_ingest.compiler.constants import constant
from carbon_ingest.compiler.fragments import Expr, filled, reusing
from carbon_ingest.compiler.types import BOOL, INT4, TEXT, Type
from carbon_ingest.compiler.values import jsons
from carbon_ingest.model import names

Steps = tuple[str | int, ...]


def _located(document: Expr, steps: Sequence[object] = ()) -> tuple[Expr, Steps] | None:
    """The outermost document and the whole path, if each step is a plain key or an index."""
    root, before = document.json_path or (document, ())
    plain = [
        s for s in steps if (isinstance(s, int) and s >= 0) or (isinstance(s, str) and re.fullmatch(r"[\w -]+", s))
    ]
    return (root, (*before, *plain)) if len(plain) == len(steps) and not root.is_constant else None


def _steps(operand: Expr) -> Sequence[object]:
    if not operand.is_constant or operand.value is None:
        return [None]
    # In a path, digits could be a key or an index.
    return (
        [None if re.search(r"^[\s\d-]*$", step or "") else step for step in operand.value]
        if operand.type.element
        else [operand.value]
    )


def _is_single(key: str) -> str:
    quoted = names.literal(jsons.quoted(key))
    return f"strlen($0) - strlen(replace($0, {quoted}, '')) <= {len(jsons.quoted(key).encode())}"


def _at(kind: Type, located: tuple[Expr, Steps], cases: str, slow: Callable[[Expr], Expr]) -> Expr:
    """`cases` are the WHENs on the part's type, with the path as $1. `slow` computes the value from the part, in Python."""
    root, steps = located
    path = constant(TEXT, "$" + "".join(f"[{step}]" if isinstance(step, int) else f'."{step}"' for step in steps))
    keys = [_is_single(step) for step in steps if isinstance(step, str)]
    is_plain = (
        " AND ".join([r"NOT contains($0, '\u') AND json_valid($0)", *keys]) if root.type.name == "json" else "true"
    )
    part = lambda text: jsons.at_steps(text, steps, is_jsonb=root.type.name == "jsonb")  # noqa: E731
    template = f"CASE coalesce(CASE WHEN {is_plain} THEN json_type($0, $1) END, '') {cases} ELSE $2 END"
    if root.type.name == "jsonb" and 0 not in steps:
        template = f"CASE coalesce(json_type($0, $1), 'ABSENT') WHEN 'ABSENT' THEN NULL {cases} ELSE $2 END"
    return reusing([root], lambda text: filled(kind, template, text, path, slow(in_python(part, root.type, text))))


def part(function: Callable[..., str | None], document: Expr, operand: Expr) -> Expr:
    """`->` and `#>`. They are left to Python, but note their path for what is applied to them."""
    return replace(in_python(function, document.type, document, operand), json_path=_located(document, _steps(operand)))


def text(function: Callable[..., str | None], document: Expr, operand: Expr) -> Expr:
    """`->>` and `#>>`."""
    if not (located := _located(document, _steps(operand))):
        return in_python(lambda *given: jsons.unquoted(function(*given)), TEXT, document, operand)
    alike = ("NULL", "VARCHAR", "BOOLEAN", "UBIGINT")
    cases = " ".join(f"WHEN '{name}' THEN json_extract_string($0, $1)" for name in alike)
    if located[1] and isinstance(key := located[1][-1], str):
        digits = names.literal(rf'"{key}"\s*:\s*([-+.0-9eE]+)')
        cases += f" WHEN 'DOUBLE' THEN CASE WHEN {_is_single(key)} THEN regexp_extract($0, {digits}, 1) ELSE $2 END"
    return _at(TEXT, located, cases, lambda found: in_python(jsons.unquoted, TEXT, found))


def array_length(document: Expr) -> Expr:
    def slow(found: Expr) -> Expr:
        return in_python(lambda array: len(jsons.elements(array)), INT4, found)

    located = _located(document)
    return (
        _at(INT4, located, "WHEN 'ARRAY' THEN CAST(json_array_length($0, $1) AS INTEGER)", slow)
        if located
        else slow(document)
    )


def has_key(document: Expr, key: Expr) -> Expr:
    def slow(found: Expr) -> Expr:
        return in_python(lambda value, name: all(jsons.has_keys(value, [name])), BOOL, found, key)

    if not (key.is_constant and key.value and "$" not in key.value and (located := _located(document))):
        return slow(document)
    return _at(BOOL, located, f"WHEN 'OBJECT' THEN list_contains(json_keys($0, $1), {key.warehouse})", slow)


def contains(outer: Expr, inner: Expr) -> Expr:
    """A jsonb that contains another has each of its strings in its text, which rules out most rows at once."""
    if outer.is_constant or not inner.is_constant or inner.value is None:
        return in_python(jsons.contains, BOOL, outer, inner)
    strings = constant(Type("array", TEXT), re.findall(r'"(?:[^"\\]|\\.)*"', inner.value))
    template = (
        "CASE WHEN list_contains(list_transform($1, lambda string: contains($0, string)), false) THEN false ELSE $2 END"
    )
    return reusing(
        [outer], lambda whole: filled(BOOL, template, whole, strings, in_python(jsons.contains, BOOL, whole, inner))
    )
