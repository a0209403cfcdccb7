"""`to_char` and `to_number` for numbers, in the C locale."""

import math
import re
from decimal import Decimal

from carbon_ingest.compiler.refusals import invalid, unsupported
from carbon_ingest.compiler.values import numerics

_TEXT = r'(?:"[^"\\]*"|[ $%#:/()_+-]|[^\x00-\x7f])'
_FORMAT = re.compile(
    rf"(?P<fill>FM)?(?P<before>(?:L|{_TEXT})*)(?P<first>S|MI|SG)?(?P<whole>(?:[09](?:[09,G]|{_TEXT}(?=[^09.D]*[09]))*)?)"
    rf"(?:(?P<point>[.D])(?P<fraction>[09]*))?(?P<last>S|MI|PR|SG)?(?P<after>(?:L|{_TEXT})*)(?P<late_fill>FM)?",
    re.I,
)


def _parsed(text: str) -> re.Match[str]:
    found = _FORMAT.fullmatch(text) if len(text) < 256 else None
    if (
        not found
        or not (found["whole"] or found["fraction"])
        or (found["first"] and found["last"])
        or '"' in found["whole"]
    ):
        raise unsupported(
            "That number format", "Use 9, 0, a point, commas, G, D, L, FM, S, SG, MI, PR and quoted text."
        )
    return found


def _plain(text: str) -> str:
    return re.sub(r'"([^"]*)"|[Ll]', lambda found: " " if found[1] is None else found[1], text)


def numeric_to_char(value: Decimal, text: str) -> str:
    return _printed(value, _parsed(text)) if text else ""


def float_to_char(value: float, text: str, most_digits: int) -> str:
    """A float is rounded in binary, and is given no more digits than it is sure to have."""
    if not text or not math.isfinite(value):
        return numeric_to_char(Decimal(value), text)
    found = _parsed(text)
    digits = min(len(found["fraction"] or ""), max(most_digits - len(f"{abs(value):.0f}"), 0))
    if digits < len(found["fraction"] or "") and (found["last"] or found["after"]):
        raise unsupported(
            "to_char of a float, with more digits than it has and text after them,", "Cast it to numeric."
        )
    return _printed(Decimal(f"{value:.{digits}f}"), found, digits)


def _printed(value: Decimal, found: re.Match[str], float_digits: int | None = None) -> str:
    if not value.is_finite():
        raise unsupported("to_char of NaN or infinity", "Cast it to text.")
    is_filled, places = not (found["fill"] or found["late_fill"]), (found["fraction"] or "")[:float_digits]
    value = numerics.rounded(value, len(places))
    is_negative = value.is_signed() and (bool(value) or float_digits is not None)
    whole, _, fraction = numerics.text_of(value.copy_abs()).partition(".")
    slots = re.sub("[^09]", "", found["whole"])
    whole = "" if whole == "0" and places and slots else whole
    if len(whole) > len(slots):
        whole, fraction = "#" * len(slots), "#" * len(places)
    elif "0" in slots:
        whole = whole.zfill(len(slots) - slots.index("0"))
    if not is_filled:
        fraction = fraction.rstrip("0").ljust(places.rfind("0") + 1, "0")
        whole = whole or ("0" if slots and not fraction else "")
    digits, padding, body = iter(whole.rjust(len(slots))), "", ""
    for mark in found["whole"].upper():
        if mark in "09" and (digit := next(digits)) != " ":
            body += digit
        elif body:
            body += "," if mark == "G" else mark
        else:
            padding += " " * is_filled if mark in "09,G" else mark
    body += f".{fraction}" if found["point"] else ""
    first, last = (found["first"] or "").upper(), (found["last"] or "").upper()
    blank, sign = " " * is_filled, "-" if is_negative else "+"
    signs = {"S": sign, "SG": sign, "MI": "-" if is_negative else blank, "PR": ">" if is_negative else blank, "": ""}
    if first in ("MI", "SG"):
        number = signs[first] + padding + body
    elif first or last in ("S", "MI", "SG"):
        number = padding + signs[first] + body + signs[last]
    else:
        number = padding + (("<" if last else "-") if is_negative else blank) + body + signs[last]
    return _plain(found["before"]) + number + _plain(found["after"])


def to_number(text: str, template: str) -> Decimal | None:
    """Only text that fits its format is taken. PostgreSQL would drop the digits that do not."""
    if not template:
        return None
    found = _parsed(template)
    whole = ""
    for mark in found["whole"].upper():
        whole += "[0-9]?" if mark in "09" else "[,]?" if mark in ",G" else re.escape(mark)
    before = re.sub("[Ll]", "[$]?", re.escape(found["before"]))
    fraction = rf"(?:\.[0-9]{{0,{len(found['fraction'])}}})?" if found["point"] else ""
    fits = re.fullmatch(rf"{before} ?([+-]?{whole}{fraction})", text)
    if not fits or not re.search("[0-9]", text):
        raise invalid("numeric", text, "to_number takes text that fits its format. Otherwise, clean it and cast it.")
    return numerics.parse(re.sub("[^0-9.-]", "", fits[1]))
