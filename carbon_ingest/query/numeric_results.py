"""Gives a decimal type to the numerics of a result that were computed as text. That takes all of their values."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from carbon_ingest.compiler import types
from carbon_ingest.compiler.columns import column_of
from carbon_ingest.compiler.decimals import QUOTIENT_SCALE
from carbon_ingest.compiler.values.numerics import SIGNIFICANT_DIGITS
from carbon_ingest.errors import StorageError
from carbon_ingest.model.arrow import arrow_schema
from carbon_ingest.model.relation import MAX_DIGITS, ROOMY_SCALE, Column, decimal_digits


@dataclass
class _Digits:
    """What a column's values need, before and after the point."""

    may_round: bool
    whole: int = 0
    fraction: int = 0

    def note(self, values: pa.ChunkedArray) -> None:
        texts = pc.list_flatten(values) if pa.types.is_list(values.type) else values
        parts = pc.extract_regex(texts, r"^-?0?(?P<whole>[^.]*)\.?(?P<fraction>(?P<zeros>0*)\d*[1-9]|)")
        whole, fraction, zeros = (
            pc.utf8_length(pc.struct_field(parts, name)) for name in ("whole", "fraction", "zeros")
        )
        if self.may_round:
            first_place = pc.if_else(pc.equal(whole, 0), pc.add(zeros, 1), pc.subtract(1, whole))
            fraction = pc.min_element_wise(fraction, pc.add(first_place, SIGNIFICANT_DIGITS))
        is_finite = not pc.any(pc.match_substring_regex(texts, "[NI]")).as_py()
        self.whole = max(self.whole, (pc.max(whole).as_py() or 0) if is_finite else MAX_DIGITS + 1)
        self.fraction = max(self.fraction, pc.max(fraction).as_py() or 0)

    def column(self, text: Column) -> Column:
        """The usual scale if it will do. A column that no decimal can hold stays exact text, as it does in a copy."""
        if self.whole + self.fraction > MAX_DIGITS:
            return text
        usual = QUOTIENT_SCALE if self.may_round else ROOMY_SCALE
        kind = types.decimal(MAX_DIGITS, min(max(usual, self.fraction), MAX_DIGITS - self.whole), "trimmed")
        return column_of(text.name, types.array_of(kind) if text.is_list else kind)


def _as_decimals(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_list(kind):
        return pa.ListArray.from_arrays(
            texts.offsets, _as_decimals(texts.values, kind.value_type), kind, mask=texts.is_null()
        )
    cut = pc.replace_substring_regex(texts, rf"(\.\d{{{kind.scale + 1}}})\d+", r"\1")
    return pc.round(cut.cast(pa.decimal256(MAX_DIGITS + 2, kind.scale + 1)), kind.scale, "half_towards_infinity").cast(
        kind
    )


def measured(
    columns: list[Column], tables: Iterator[pa.Table], unmeasured: Mapping[int, bool], scratch: Path, stack: ExitStack
) -> tuple[list[Column], Iterator[pa.Table]]:
    """The rows wait in a scratch file meanwhile. `unmeasured` says of each such column whether it may be rounded."""
    digits = {index: _Digits(may_round) for index, may_round in unmeasured.items()}
    try:
        file = stack.enter_context(tempfile.TemporaryFile(dir=scratch))  # noqa: SIM115
        with pa.ipc.new_stream(file, arrow_schema(columns)) as writer:
            for table in tables:
                writer.write_table(table.rename_columns([column.name for column in columns]))
                for index, found in digits.items():
                    found.note(table.column(index))
        file.seek(0)
    except OSError as error:
        if error.errno is None:
            raise
        raise StorageError(f"Scratch files failed: {error.strerror}.", "Check the space in the home.") from None
    fitted = [digits[index].column(column) if index in digits else column for index, column in enumerate(columns)]
    schema = arrow_schema(fitted)

    def converted(batch: pa.RecordBatch) -> pa.Table:
        arrays = batch.columns
        for index in digits:
            if decimal_digits(fitted[index].type):
                arrays[index] = _as_decimals(arrays[index], schema.types[index])
        return pa.Table.from_arrays(arrays, schema=schema)

    return fitted, map(converted, pa.ipc.open_stream(file))
