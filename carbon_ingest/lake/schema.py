"""Iceberg schemas and partition specs for a copy's columns."""

import re
from collections.abc import Mapping, Sequence
from itertools import count

import pyarrow as pa
from pyiceberg.partitioning import PARTITION_FIELD_ID_START, PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import parse_transform
from pyiceberg.types import IcebergType, ListType, NestedField

from carbon_ingest.errors import RefusedError
from carbon_ingest.model.arrow import arrow_type
from carbon_ingest.model.copy import Partitioning
from carbon_ingest.model.names import quote
from carbon_ingest.model.relation import Column

FIELD_ID = b"PARQUET:field_id"


def _primitive(name: str) -> IcebergType:
    return IcebergType.model_validate(name)


def build(
    columns: Sequence[Column], before: Schema | None = None, carried: Mapping[str, str] | None = None, last_id: int = 0
) -> Schema:
    """`carried` gives, for each column that continues one of `before`, its name there. It keeps that field's id."""
    for name in {column.name for column in columns} & {
        f"{column.name}.element" for column in columns if column.is_list
    }:
        raise RefusedError(
            f"Iceberg cannot tell the column {quote(name)} from the elements of a list.", "Leave one of them out."
        )
    ids, fields = count(last_id + 1), []
    olds = {field.name: field for field in before.fields} if before else {}
    ancestors = [olds.get((carried or {}).get(column.name, "")) for column in columns]
    # Catalogs number all of a new table's columns before any list element.
    field_ids = [old.field_id if old else next(ids) for old in ancestors]
    for column, old, field_id in zip(columns, ancestors, field_ids, strict=True):
        kind = _primitive(column.type)
        if column.is_list:
            element_id = old.field_type.element_id if old and isinstance(old.field_type, ListType) else next(ids)
            kind = ListType(element_id, kind, element_required=False)
        # Iceberg lets no later column become required: older snapshots have no value for it.
        required = column.required and (before is None or bool(old and old.required))
        fields.append(NestedField(field_id, column.name, kind, required=required, doc=column.origin.comment))
    return Schema(*fields)


def partition_spec(schema: Schema, partitioning: Sequence[Partitioning]) -> PartitionSpec:
    sources = {field.name: field for field in schema.fields}
    fields: list[PartitionField] = []
    for index, each in enumerate(partitioning):
        source = sources[each.column]
        transform = parse_transform(each.transform + (f"[{each.width}]" if each.width else ""))
        # PyIceberg finds no rows in a partition whose value is a uuid, and NaN equals no partition.
        unsafe = each.transform == "identity" and str(source.field_type) in ("uuid", "float", "double")
        if unsafe or not transform.can_transform(source.field_type):
            raise RefusedError(
                f"{quote(each.column)} is {source.field_type}, which cannot be partitioned by {each.transform}.",
                "Choose another column, or a transform such as bucket(16, column).",
            )
        if any(
            (other.source_id, other.transform.dedup_name) == (source.field_id, transform.dedup_name) for other in fields
        ):
            raise RefusedError(f"PARTITIONED BY divides {quote(each.column)} twice in the same way.", "Keep one.")
        # Manifests are Avro, which allows fewer names than columns may have.
        plain = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", each.column)
        name = each.column if plain else f"column_{source.field_id}"
        if each.transform != "identity" or not plain:
            name += f"_{each.transform}{each.width or ''}"
            while name in sources:
                name += "_"
        fields.append(PartitionField(source.field_id, PARTITION_FIELD_ID_START + index, transform, name))
    return PartitionSpec(*fields)


def batch_schema(schema: Schema) -> pa.Schema:
    return pa.schema([(field.name, _arrow(field.field_type, stored=False)) for field in schema.fields])


def stored_schema(schema: Schema) -> pa.Schema:
    """As written to Parquet: with field ids, and uuids marked as such."""
    return pa.schema([_stored_field(field) for field in schema.fields])


def _stored_field(field: NestedField) -> pa.Field:
    kind = _arrow(field.field_type, stored=True)
    return pa.field(field.name, kind, nullable=not field.required, metadata={FIELD_ID: str(field.field_id)})


def _arrow(kind: IcebergType, *, stored: bool) -> pa.DataType:
    if isinstance(kind, ListType):
        return pa.list_(_stored_field(kind.element_field)) if stored else arrow_type(str(kind.element_type), True)
    return pa.uuid() if stored and str(kind) == "uuid" else arrow_type(str(kind))
