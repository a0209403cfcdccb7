"""Encodes Arrow values as text, JSON and CSV.

It works on whole columns, and avoids Python's `datetime`, which cannot hold every date.
"""

import binascii
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carbon_ingest.model.arrow import sliced

_is = pa.types
_PIECE_BYTES = 2 << 20
# What a spreadsheet would run as a formula. It skips leading blanks, and East Asian versions also take full-width
# signs. Text that begins with an apostrophe is guarded too, so that taking one off always gives back the value.
_GUARDED = r"^('|[\s\p{Z}\x0b\x1c-\x1f\x85\x{feff}]*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]|[\t\r])"
FOUR_DIGIT_DAYS = (-719_162, 2_932_896)


def pieces(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Slices the batches so that each slice is small enough to hold as text."""
    for batch in batches:
        yield from sliced(batch, batch.nbytes, _PIECE_BYTES)


def is_number(kind: pa.DataType) -> bool:
    return bool(_is.is_integer(kind) or _is.is_floating(kind))


def _joined(*parts: pa.Array | str, by: str = "") -> pa.Array:
    return pc.binary_join_element_wise(*parts, by)


def _content(texts: pa.Array) -> memoryview:
    """The bytes of all its values, end to end."""
    offsets = np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)
    return memoryview(texts.buffers()[2] or b"")[offsets[0] : offsets[-1]].cast("B")


def _has(texts: pa.Array, *marks: bytes) -> bool:
    content = bytes(_content(texts))
    return any(mark in content for mark in marks)


def _replace_where(texts: pa.Array, mask: pa.Array, source: pa.Array, as_text: Callable[[Any], str]) -> pa.Array:
    """Replaces the texts where `mask` is true with `as_text` of the source value, which is called for one value at a time."""
    mask = mask.fill_null(False)
    patches = [as_text(value) for value in source.filter(mask).to_pylist()]
    return pc.replace_with_mask(texts, mask, pa.array(patches, pa.string())) if patches else texts


def _hex(values: pa.Array) -> pa.Array:
    values = values.cast(pa.binary())
    offsets = np.frombuffer(values.buffers()[1], np.int32, len(values) + 1, 4 * values.offset)
    buffers = [None, pa.py_buffer((offsets - offsets[0]) * 2), pa.py_buffer(binascii.hexlify(_content(values)))]
    digits = pa.Array.from_buffers(pa.string(), len(values), buffers)
    return pc.if_else(values.is_valid(), digits, None) if values.null_count else digits


def _dates_and_timestamps(values: pa.Array) -> pa.Array:
    is_date = _is.is_date(values.type)
    naive = values if is_date else values.cast(pa.timestamp("us"))
    low, high = (bound or 0 for bound in pc.min_max(naive.view(pa.int32() if is_date else pa.int64())).as_py().values())
    day = 1 if is_date else 86_400_000_000
    if FOUR_DIGIT_DAYS[0] <= low // day and high // day <= FOUR_DIGIT_DAYS[1]:
        text = naive.cast(pa.string())
        text = text if is_date else pc.binary_replace_slice(text, 10, 11, "T")
    else:
        null = values.is_null().to_numpy(zero_copy_only=False)
        text = pa.array(np.datetime_as_string(naive.to_numpy(zero_copy_only=False)), pa.string(), mask=null)
    text = text if is_date else _without_zero_fraction(text)
    return _joined(text, "+00:00") if getattr(values.type, "tz", None) else text


def _without_zero_fraction(text: pa.Array) -> pa.Array:
    return pc.if_else(
        pc.ends_with(text, ".000000"), pc.binary_slice(text.view(pa.binary()), 0, -7).view(pa.string()), text
    )


def _floats(values: pa.Array) -> pa.Array:
    text = values.cast(pa.string())
    whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
    return _replace_where(
        pc.if_else(whole, _joined(text, ".0"), text), pc.invert(pc.is_finite(values)), values, json.dumps
    )


def to_text(values: pa.Array, iceberg_type: str = "") -> pa.Array:
    """Dates and times in ISO 8601, decimals in full, bytes in PostgreSQL's hex form, and lists as JSON."""
    if isinstance(values, pa.ExtensionArray):
        values, iceberg_type = values.storage, "uuid"
    kind = values.type
    if _is.is_timestamp(kind) or _is.is_date(kind):
        return _dates_and_timestamps(values)
    if _is.is_time(kind):
        return _without_zero_fraction(values.cast(pa.string()))
    if _is.is_floating(kind):
        return _floats(values)
    if _is.is_nested(kind):
        return pc.if_else(values.is_valid(), _json(values, ascii_only=False), None)
    if iceberg_type == "uuid":
        text = _hex(values)
        for place in (20, 16, 12, 8):
            text = pc.binary_replace_slice(text, place, place, "-")
        return text
    if _is.is_binary(kind) or _is.is_fixed_size_binary(kind):
        return _joined("\\x", _hex(values))
    text = values.cast(pa.string())
    if _is.is_decimal(kind) and kind.scale > 6:
        # Arrow writes small decimals with an exponent.
        text = pc.if_else(pc.starts_with(text, "0E"), f"0.{'0' * kind.scale}", text)
        text = _replace_where(text, pc.match_substring(text, "E"), values, "{:f}".format)
    if _is.is_decimal(kind) and kind.precision == 38 and kind.scale >= 18:
        # Such a type holds a bare numeric or a quotient, whose zeros say nothing.
        return pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
    return text


def _json_strings(texts: pa.Array, *, ascii_only: bool) -> pa.Array:
    escaped = texts
    for mark in '\\"':
        escaped = pc.replace_substring(escaped, mark, "\\" + mark) if _has(texts, mark.encode()) else escaped
    quoted, content = _joined('"', escaped, '"'), np.frombuffer(_content(texts), np.uint8)
    if content.min(initial=32) >= 32 and content.max(initial=0) < 127:
        return quoted
    mask = pc.invert(pc.ascii_is_printable(texts))
    return _replace_where(quoted, mask, texts, lambda text: json.dumps(text, ensure_ascii=ascii_only))


def _json_objects(names: Sequence[str], columns: Sequence[pa.Array], end: str, *, ascii_only: bool) -> pa.Array:
    keys = [
        f"{', ' if index else '{'}{json.dumps(name, ensure_ascii=ascii_only)}: " for index, name in enumerate(names)
    ]
    values = [_json(column, ascii_only=ascii_only) for column in columns]
    return _joined(*(part for pair in zip(keys, values, strict=True) for part in pair), "}" + end)


def _json(values: pa.Array, *, ascii_only: bool) -> pa.Array:
    kind = values.type
    if _is.is_list(kind):
        offsets = np.concatenate([[0], np.cumsum(values.value_lengths().fill_null(0).to_numpy())]).astype(np.int32)
        elements = pa.ListArray.from_arrays(
            offsets, _json(values.flatten(), ascii_only=ascii_only), mask=values.is_null()
        )
        text = _joined("[", pc.binary_join(elements, ", "), "]")
    elif _is.is_struct(kind):
        text = pc.if_else(
            values.is_valid(), _json_objects(kind.names, values.flatten(), "", ascii_only=ascii_only), None
        )
    elif _is.is_floating(kind):
        text = _floats(values)
        text = pc.if_else(pc.is_finite(values), text, _joined('"', text, '"'))
    elif _is.is_integer(kind) or _is.is_boolean(kind):
        text = values.cast(pa.string())
    else:
        text = _json_strings(to_text(values), ascii_only=ascii_only)
    return text.fill_null("null") if text.null_count else text


def json_lines(batch: pa.RecordBatch, names: Sequence[str], end: str = "\n") -> memoryview:
    """An object for each row, in ASCII, with `end` after each."""
    return _content(_json_objects(names, batch.columns, end, ascii_only=True))


def guard_formulas(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, int]:
    """Puts an apostrophe before text that a spreadsheet would run. Also returns how many values got one."""
    columns, count = batch.columns, 0
    for index, text in enumerate(columns):
        if _is.is_string(text.type):
            # Most text starts with a letter or a digit. Checking for that is quicker than the regular expression.
            firsts = pc.binary_slice(text.view(pa.binary()), 0, 1).view(pa.string())
            if not pc.all(pc.ascii_is_alnum(firsts), min_count=0).as_py():
                is_guarded = pc.match_substring_regex(text, _GUARDED)
                columns[index], count = pc.if_else(is_guarded, _joined("'", text), text), count + is_guarded.true_count
    return pa.RecordBatch.from_arrays(columns, schema=batch.schema) if count else batch, count


def _csv_fields(values: pa.Array) -> pa.Array:
    """NULL becomes an empty field, and the empty string a pair of quotes."""
    text = to_text(values)
    if _is.is_string(values.type) or _is.is_nested(values.type):
        enclosed = pc.equal(pc.binary_length(text), 0)
        if _has(text, *(bytes([mark]) for mark in b'",;\r\n\t')):
            enclosed = pc.or_(enclosed, pc.match_substring_regex(text, r'[",;\r\n\t]'))
        if pc.any(enclosed).as_py():
            text = pc.if_else(enclosed, _joined('"', pc.replace_substring(text, '"', '""'), '"'), text)
    return text.fill_null("") if text.null_count else text


def verbatim_csv_lines(batch: pa.RecordBatch) -> memoryview:
    *fields, last = map(_csv_fields, batch.columns)
    return _content(_joined(*fields, _joined(last, "\n"), by=","))


def csv_lines(batch: pa.RecordBatch) -> memoryview:
    return verbatim_csv_lines(guard_formulas(batch)[0])


def header(names: Sequence[str]) -> pa.RecordBatch:
    return pa.record_batch([pa.array([name]) for name in names], list(names))
