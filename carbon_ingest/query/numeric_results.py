"""Gives a decimal type to the numerics of a result that were computed as text. That takes all of their values."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from carbon_ingest.compiler import types
from carbon_ingest.compiler.columns import column_of
from carbon_ingest.compiler.decimals import QUOTIENT_SCALE, ROOMY_SCALE
from carbon_ingest.compiler.types import MOST_DIGITS
from carbon_ingest.compiler.values import numerics
from carbon_ingest.errors import StorageError
from carbon_ingest.model.arrow import arrow_schema
from carbon_ingest.model.relation import Column, decimal_digits


@dataclass
class _Digits:
    """What a column's values need, before and after the point."""

    may_round: bool
    whole: int = 0
    fraction: int = 0

    def note(self, values: pa.ChunkedArray) -> None:
        for text in (
            pc.unique(pc.list_flatten(values) if pa.types.is_list(values.type) else values).drop_null().to_pylist()
        ):
            number = numerics.trimmed(Decimal(text))
            needed = numerics.SIGNIFICANT_DIGITS - number.adjusted() if self.may_round else numerics.scale(number)
            self.whole = max(self.whole, numerics.whole_digits(number) if number.is_finite() else MOST_DIGITS + 1)
            self.fraction = max(self.fraction, min(numerics.scale(number), needed))

    def column(self, text: Column) -> Column:
        """The usual scale if it will do. A column that no decimal can hold stays exact text, as it does in a copy."""
        if self.whole + self.fraction > MOST_DIGITS:
            return text
        usual = QUOTIENT_SCALE if self.may_round else ROOMY_SCALE
        kind = types.decimal(MOST_DIGITS, min(max(usual, self.fraction), MOST_DIGITS - self.whole), "trimmed")
        return column_of(text.name, types.array_of(kind) if text.is_list else kind)


def _as_decimals(value: object, scale: int) -> object:
    if isinstance(value, list):
        return [_as_decimals(item, scale) for item in value]
    return numerics.rounded(Decimal(value), scale) if isinstance(value, str) else None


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
            if held := decimal_digits(fitted[index].type):
                arrays[index] = pa.array(_as_decimals(arrays[index].to_pylist(), held[1]), schema.types[index])
        return pa.Table.from_arrays(arrays, schema=schema)

    return fitted, map(converted, pa.ipc.open_stream(file))
