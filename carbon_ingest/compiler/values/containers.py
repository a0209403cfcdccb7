"""The text of arrays and rows."""

import re
from collections.abc import Sequence

from carbon_ingest.compiler.refusals import invalid, unsupported
from carbon_ingest.compiler.values.numerics import SPACES

_ELEMENT = re.compile(r'\s*+(?:"((?:[^"\\]|\\.)*+)"|((?:[^"\\{},]|\\.)+?))\s*(,|\Z)', re.DOTALL | re.ASCII)


def parse_array(text: str) -> list[str | None]:
    stripped = text.strip(SPACES)
    if re.match(r"\[[-\d:]+\]|\{\s*\{", stripped):
        raise unsupported("An array with bounds, or with more than one dimension,")
    if stripped[:1] + stripped[-1:] != "{}":
        raise invalid("array", text, "Write it as '{1,2}' or ARRAY[1, 2].")
    inside, elements, at = stripped[1:-1], list[str | None](), 0
    has_more = bool(inside.strip(SPACES))
    while has_more:
        if not (found := _ELEMENT.match(inside, at)):
            raise invalid("array", text)
        is_null = (found[2] or "").lower() == "null"
        elements.append(None if is_null else re.sub(r"\\(.)", r"\1", found[2] or found[1], flags=re.DOTALL))
        at, has_more = found.end(), bool(found[3])
    return elements


def array_text(elements: Sequence[str | None]) -> str:
    def printed(element: str | None) -> str:
        if element is None:
            return "NULL"
        if element and element.lower() != "null" and not re.search(r'[{},"\\\s]', element, re.ASCII):
            return element
        return '"' + re.sub(r'(["\\])', r"\\\1", element) + '"'

    return "{" + ",".join(map(printed, elements)) + "}"


def field_text(text: str | None) -> str:
    """A field of a row, or a bound of a range."""
    if text is None or (text and not re.search(r'[(),"\\\s]', text, re.ASCII)):
        return text or ""
    return '"' + re.sub(r'(["\\])', r"\1\1", text) + '"'


def row_text(fields: Sequence[str | None]) -> str:
    return "(" + ",".join(map(field_text, fields)) + ")"
