"""Iceberg schemas and partition specs for a copy's columns."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import count

import pyarrow as pa
from pyiceberg.partitioning import PARTITION_FIELD_ID_START, PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import parse_transform
from pyiceberg.types import IcebergType, ListType, NestedField

from carbon_ingest.errors import RefusedError
from carbon_ingest.lake import field_names
from carbon_ingest.model.arrow import arrow_type, columns_of
from carbon_ingest.model.copy import Partitioning
from carbon_ingest.model.names import quote
from carbon_ingest.model.relation import Column

FIELD_ID = b"PARQUET:field_id"

_UNREADABLE = {"time": "Spark and Athena", "uuid": "Athena"}
_GLUE_COMMENT_LENGTH = 255
_NOT_IN_GLUE = re.compile(r"[^\t\x20-\ud7ff\ue000-\ufffd]")


def _primitive(name: str) -> IcebergType:
    return IcebergType.model_validate(name)


def build(
    columns: Sequence[Column],
    before: Schema | None = None,
    carried: Mapping[str, str] | None = None,
    last_id: int = 0,
    *,
    partition_fields: Iterable[PartitionField] = (),
    for_glue: bool = False,
) -> Schema:
    """The Iceberg schema for these columns.

    `carried` maps each column that continues a field of `before` to that field's name. The column keeps the field's id.
    """
    element_names = {f"{column.name}.element" for column in columns if column.is_list}
    if ambiguous := element_names & {column.name for column in columns}:
        raise RefusedError(
            f"Iceberg cannot tell the column {quote(min(ambiguous))} from the elements of a list.",
            "Leave one of them out.",
        )
    ids, fields = count(last_id + 1), []
    olds = by_column(before) if before else {}
    ancestors = {column.name: olds.get((carried or {}).get(column.name, "")) for column in columns}
    # A partition field may share its name only with its own column, and only if its transform is identity.
    reserved = {
        field.name.lower(): [
            name
            for name, old in ancestors.items()
            if old and old.field_id == field.source_id and str(field.transform) == "identity"
        ]
        for field in partition_fields
    }
    given = {name: old.name for name, old in ancestors.items() if old and field_names.column_name(old) == name}
    names = field_names.choose(list(ancestors), given, reserved)
    # Catalogs number all of a new table's columns before any list element.
    field_ids = [old.field_id if old else next(ids) for old in ancestors.values()]
    for column, old, field_id in zip(columns, ancestors.values(), field_ids, strict=True):
        kind = _primitive(column.type)
        if column.is_list:
            element_id = old.field_type.element_id if old and isinstance(old.field_type, ListType) else next(ids)
            kind = ListType(element_id, kind, element_required=False)
        # Iceberg lets no later column become required: older snapshots have no value for it.
        required = column.required and (before is None or bool(old and old.required))
        doc = field_names.doc(column.name, names[column.name], column.origin.comment)
        doc = _NOT_IN_GLUE.sub(" ", doc)[:_GLUE_COMMENT_LENGTH] if doc and for_glue else doc
        fields.append(NestedField(field_id, names[column.name], kind, required=required, doc=doc))
    return Schema(*fields)


def by_column(schema: Schema) -> dict[str, NestedField]:
    return {field_names.column_name(field): field for field in schema.fields}


def earlier_columns(then: Schema, now: Schema, columns: Sequence[Column]) -> list[Column]:
    """The columns of an earlier schema. Each is described as it is today, if it is still there with the same type."""
    fields = by_column(now)
    today = {fields[column.name].field_id: column for column in columns if column.name in fields}
    found = []
    for field, plain in zip(then.fields, columns_of(batch_schema(then)), strict=True):
        column = today.get(field.field_id, plain)
        if column is plain or column.full_type != plain.full_type:
            # A string may have been an interval or an enum, so a query must not take it for text.
            lost = "that a dropped or changed column had" if plain.type == "string" else ""
            origin = plain.origin.but(number=column.origin.number, type_name=lost, is_array=plain.is_list)
            column = plain.but(origin=origin)
        found.append(column.but(origin=column.origin.but(name=plain.name), required=field.required))
    return found


def partition_spec(schema: Schema, partitioning: Sequence[Partitioning]) -> PartitionSpec:
    sources = by_column(schema)
    fields: list[PartitionField] = []
    for index, wanted in enumerate(partitioning):
        source = sources[wanted.column]
        transform = parse_transform(wanted.transform + (f"[{wanted.width}]" if wanted.width else ""))
        # PyIceberg finds no rows in a partition whose value is a uuid, and NaN equals no partition.
        unsafe = wanted.transform == "identity" and str(source.field_type) in ("uuid", "float", "double")
        if unsafe or not transform.can_transform(source.field_type):
            raise RefusedError(
                f"{quote(wanted.column)} is {source.field_type}, which cannot be partitioned by {wanted.transform}.",
                "Choose another column, or a transform such as bucket(16, column).",
            )
        if any(
            (other.source_id, other.transform.dedup_name) == (source.field_id, transform.dedup_name) for other in fields
        ):
            raise RefusedError(f"PARTITIONED BY divides {quote(wanted.column)} twice in the same way.", "Keep one.")
        # Manifests are Avro, which allows fewer characters in names. The prefix avoids a clash with a column that is
        # added later.
        plain = source.name.lower() if re.fullmatch(r"[A-Za-z0-9_]+", source.name) else f"column_{source.field_id}"
        name = f"partition_{plain}_{wanted.transform}{wanted.width or ''}"
        while name in {field.name.lower() for field in schema.fields}:
            name += "_"
        fields.append(PartitionField(source.field_id, PARTITION_FIELD_ID_START + index, transform, name))
    return PartitionSpec(*fields)


def engine_notices(columns: Sequence[Column], fix: str) -> list[str]:
    """Notices about columns that some engine cannot read. `fix` is the advice, with `{}` for the column's name."""
    notices = [
        f"Other engines see the column {quote(name)} as {quote(field.name)}, since they ignore letter case."
        for name, field in by_column(build(columns)).items()
        if name != field.name
    ]
    for kind, engines in _UNREADABLE.items():
        if names := [quote(column.name) for column in columns if column.type == kind]:
            notices.append(
                f"{engines} cannot read Iceberg's {kind}, which {', '.join(names)} has. {fix.format(names[0])}"
            )
    return notices


def batch_schema(schema: Schema) -> pa.Schema:
    return pa.schema([(name, _arrow(field.field_type, stored=False)) for name, field in by_column(schema).items()])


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
