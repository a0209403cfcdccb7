"""The Arrow type of each Iceberg type, as batches carry it."""

from collections.abc import Iterable

import pyarrow as pa

from carbon_ingest.model.relation import Column, decimal_digits

_TYPES = {
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "string": pa.string(),
    "binary": pa.binary(),
    # Arrow's own uuid is an extension type, which most kernels refuse. It is put on when rows are written.
    "uuid": pa.binary(16),
}


def arrow_type(name: str, is_list: bool = False) -> pa.DataType:
    digits = decimal_digits(name)
    element = pa.decimal128(*digits) if digits else _TYPES[name]
    return pa.list_(pa.field("element", element)) if is_list else element


def arrow_schema(columns: Iterable[Column]) -> pa.Schema:
    return pa.schema([(column.name, arrow_type(column.type, column.is_list)) for column in columns])
