"""Computes Iceberg's partition values for whole columns, and groups rows by them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.partitioning import PartitionField

from carbon_ingest.errors import UnrepresentableError
from carbon_ingest.lake.files import Layout

Partition = tuple[object, ...]

_TIME_UNITS = {"year": "Y", "month": "M", "day": "D", "hour": "h"}


def _values(layout: Layout, table: pa.Table, field: PartitionField) -> pa.Array:
    source = layout.schema.find_field(field.source_id)
    column, name = table[source.name].combine_chunks(), str(field.transform)
    if name in _TIME_UNITS:
        # numpy's calendar reaches every year that the column can hold; Arrow's and Python's do not.
        moments = column.to_numpy(zero_copy_only=False).astype(f"datetime64[{_TIME_UNITS[name]}]")
        ordinals = pa.array(moments.view(np.int64), mask=column.is_null().to_numpy(zero_copy_only=False))
        try:
            return ordinals.cast(pa.int32())
        except pa.ArrowInvalid:
            cause = f"The column {source.name} has a value too far away for an {name} partition."
            raise UnrepresentableError(cause, "Partition by day, or set on_unrepresentable to 'null'.") from None
    if name != "identity":
        column = field.transform.pyarrow_transform(source.field_type)(column)
        try:
            column.validate(full=True)
        except pa.ArrowInvalid:
            cause = f"The column {source.name} has a value that {name} rounds beyond its type."
            raise UnrepresentableError(cause, "Partition it another way, or give it a wider type.") from None
    if pa.types.is_temporal(column.type):
        return column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
    return column


def grouped(layout: Layout, table: pa.Table) -> tuple[pa.Table, list[tuple[Partition, int]]]:
    """The rows reordered by partition, and each partition's values and length."""
    keys = {f"key{index}": _values(layout, table, field) for index, field in enumerate(layout.spec.fields)}
    numbered = pa.table(keys | {"row": np.arange(table.num_rows)})
    groups = numbered.group_by(list(keys), use_threads=False).aggregate([("row", "list")])
    partitions = zip(*(groups[name].to_pylist() for name in keys), strict=True)
    lengths = pc.list_value_length(groups["row_list"]).to_pylist()
    return table.take(pc.list_flatten(groups["row_list"])), list(zip(partitions, lengths, strict=True))
