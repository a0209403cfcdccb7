"""The built-in range types, held as the text that PostgreSQL prints."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

from carbon_ingest.compiler.refusals import failed, invalid
from carbon_ingest.compiler.values import calendar, moments, numerics, scalars
from carbon_ingest.compiler.values.containers import field_text

_BOUND = r'("[^"]*"|[^,"()\[\]\\]*)'
_RANGE = re.compile(rf"\s*([\[(]){_BOUND},{_BOUND}([\])])\s*")

Place = tuple[int, str, int]
"""Where a bound lies: before, among or after all values; by which value; and just before it, on it or just after it."""


@dataclass(frozen=True)
class Range:
    lower: Any
    upper: Any
    has_lower: bool
    has_upper: bool
    """Whether the bound itself is in the range. A bound of None is no bound."""

    @property
    def start(self) -> Place:
        return (0, "", 1) if self.lower is None else (1, _key(self.lower), 1 if self.has_lower else 2)

    @property
    def end(self) -> Place:
        return (2, "", 1) if self.upper is None else (1, _key(self.upper), 1 if self.has_upper else 0)


def _key(value: Any) -> str:
    return numerics.sort_key(Decimal(value))


@dataclass(frozen=True)
class RangeType:
    element: str
    parse_bound: Callable[[str], Any]
    print_bound: Callable[[Any], str]
    is_discrete: bool = False

    def read(self, text: str) -> Range | None:
        """None is the empty range."""
        if text.strip().lower() == "empty":
            return None
        if not (found := _RANGE.fullmatch(text)):
            raise invalid("range", text, "Write it as '[1,5)'.")
        lower, upper = (self.parse_bound(bound.strip('"')) if bound else None for bound in found.group(2, 3))
        return Range(lower, upper, found[1] == "[" and lower is not None, found[4] == "]" and upper is not None)

    def parse(self, text: str) -> str:
        return self._printed(self.read(text))

    def make(self, lower: Any, upper: Any, bounds: str | None = "[)") -> str:
        if bounds not in ("[)", "[]", "(]", "()"):
            raise failed("a range's bounds are '[)', '[]', '(]' or '()'")
        return self._printed(
            Range(lower, upper, "[" in bounds and lower is not None, "]" in bounds and upper is not None)
        )

    def _printed(self, value: Range | None) -> str:
        if value and value.start[:2] > value.end[:2]:
            raise failed("a range's lower bound is above its upper bound")
        if value and self.is_discrete and value.start <= value.end:
            lower, upper, has_lower, has_upper = value.lower, value.upper, value.has_lower, value.has_upper
            if lower is not None and math.isfinite(lower) and not has_lower:
                lower, has_lower = lower + 1, True
            if upper is not None and math.isfinite(upper) and has_upper:
                upper, has_upper = upper + 1, False
            value = Range(lower, upper, has_lower, has_upper)
        if value is None or value.start > value.end:
            return "empty"
        texts = [None if bound is None else self.print_bound(bound) for bound in (value.lower, value.upper)]
        return "(["[value.has_lower] + ",".join(map(field_text, texts)) + ")]"[value.has_upper]

    def sort_key(self, text: str) -> str:
        value = self.read(text)
        return "".join(map(str, (*value.start, *value.end))) if value else ""

    def lower(self, text: str) -> Any:
        return value.lower if (value := self.read(text)) else None

    def upper(self, text: str) -> Any:
        return value.upper if (value := self.read(text)) else None

    def has_element(self, text: str, element: Any) -> bool:
        value = self.read(text)
        return value is not None and value.start <= (1, _key(element), 1) <= value.end

    def contains(self, outer: str, inner: str) -> bool:
        large, small = self.read(outer), self.read(inner)
        return small is None or (large is not None and large.start <= small.start and small.end <= large.end)

    def overlaps(self, first: str, second: str) -> bool:
        left, right = self.read(first), self.read(second)
        return left is not None and right is not None and max(left.start, right.start) <= min(left.end, right.end)

    def is_before(self, first: str, second: str) -> bool:
        left, right = self.read(first), self.read(second)
        return left is not None and right is not None and left.end < right.start

    def intersection(self, first: str, second: str) -> str:
        left, right = self.read(first), self.read(second)
        if not (left and right and self.overlaps(first, second)):
            return "empty"
        later, earlier = left if left.start >= right.start else right, left if left.end <= right.end else right
        return self._printed(Range(later.lower, earlier.upper, later.has_lower, earlier.has_upper))


def _integers(bits: int) -> RangeType:
    parse = partial(scalars.parse_integer, bits=bits)
    return RangeType(f"int{bits // 8}", parse, lambda bound: str(scalars.within(bound, bits)), is_discrete=True)


RANGE_TYPES = {
    "int4range": _integers(32),
    "int8range": _integers(64),
    "numrange": RangeType("numeric", numerics.parse, numerics.text_of),
    "daterange": RangeType("date", moments.parse_date, calendar.date_text, is_discrete=True),
    "tsrange": RangeType("timestamp", partial(moments.parse_timestamp, has_zone=False), calendar.timestamp_text),
    "tstzrange": RangeType(
        "timestamptz", partial(moments.parse_timestamp, has_zone=True), partial(calendar.timestamp_text, zone="+00")
    ),
}
