"""Each table as an asset, downstream of an external asset for what it copies."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from dagster import (
    AssetExecutionContext,
    AssetKey,
    AssetsDefinition,
    AssetSpec,
    Failure,
    MaterializeResult,
    TableColumn,
    TableColumnConstraints,
    TableColumnDep,
    TableColumnLineage,
    TableSchema,
    multi_asset,
)

from carbon_ingest.control import registry
from carbon_ingest.control.overview import Overview
from carbon_ingest.errors import CarbonError
from carbon_ingest.items.planes import Planes
from carbon_ingest.model.copy import Source
from carbon_ingest.model.item import Item
from carbon_ingest.orchestration import naming
from carbon_ingest.orchestration.logs import Logged


def shape_metadata(item: Item) -> dict[str, Any]:
    assert item.published is not None and item.definition is not None
    columns, origin = item.published.shape.columns, naming.origin_key(item.workspace, item.definition.source)
    described = [
        TableColumn(
            each.name,
            each.full_type,
            each.origin.comment and naming.as_markdown(each.origin.comment),
            TableColumnConstraints(nullable=False) if each.required else None,
        )
        for each in columns
    ]
    return {
        "dagster/table_name": str(item.table),
        "dagster/column_schema": TableSchema(described),
        "dagster/column_lineage": TableColumnLineage(
            {each.name: [TableColumnDep(origin, each.name)] for each in columns}
        ),
    }


def state_metadata(item: Item) -> dict[str, Any]:
    published = item.published
    assert published is not None
    return {
        "dagster/row_count": published.rows,
        "rows": published.rows,
        "bytes": published.bytes,
        # As text: the UI's JavaScript would round a 64-bit number.
        "snapshot_id": str(published.snapshot_id),
        "checkpoint": published.checkpoint.model_dump(mode="json") if published.checkpoint else {},
    }


def origin_specs(overview: Overview) -> list[AssetSpec]:
    specs: dict[AssetKey, AssetSpec] = {}

    def add(workspace: str, source: Source, metadata: dict[str, Any]) -> None:
        key, group = naming.origin_key(workspace, source), naming.plain(source.connection)
        specs[key] = AssetSpec(key, group_name=group, kinds={"postgres"}, metadata={"table": str(source)} | metadata)

    for item in overview.items:
        if item.definition:
            add(item.workspace, item.definition.source, {})
    for connection, (_, discovery) in overview.connections.items():
        for table in discovery.tables if discovery else ():
            source = Source(
                connection_id=connection.id, connection=connection.name, schema_name=table.schema_name, table=table.name
            )
            metadata = {
                "kind": table.kind,
                "dagster/column_schema": TableSchema([TableColumn(*column) for column in table.columns]),
                "primary_key": list(table.primary_key),
                "foreign_keys": [key.model_dump(mode="json") for key in table.foreign_keys],
            }
            add(connection.workspace.name, source, metadata)
    return list(specs.values())


def table_spec(item: Item, owner: str) -> AssetSpec:
    assert item.definition is not None and item.published is not None
    source = item.definition.source
    return AssetSpec(
        naming.asset_key(item.workspace, item.table),
        deps=[naming.origin_key(item.workspace, source)],
        description=naming.as_markdown(
            item.published.shape.comment or f"{'A copy' if item.is_copy else 'The columns'} of {source}."
        ),
        group_name=naming.plain(item.table.schema_name),
        kinds={"iceberg", "postgres"},
        # Dagster takes an email address or a team.
        owners=[f"team:{naming.plain(owner)}"],
        metadata=shape_metadata(item)
        | {"job": naming.job_name(item.workspace, item.table.schema_name, item.table.name)},
        skippable=item.is_copy,
    )


def materializer(planes: Planes, copies: dict[AssetKey, Item], specs: list[AssetSpec]) -> AssetsDefinition:
    """Materialize in the UI runs Dagster's own asset job. That starts each copy's job, so there is still one engine."""

    def refresh(context: AssetExecutionContext, item: Item) -> MaterializeResult[None]:
        from carbon_ingest.copying.rights import owners_refresh
        from carbon_ingest.orchestration.launch import Launcher

        with planes.control.reading() as db:
            order = owners_refresh(db, item.id)
        with closing(Launcher(planes)) as launcher:
            finished = launcher.launch(order, Logged(context.op_execution_context))
        if finished.error:
            raise finished.error
        with planes.control.reading() as db:
            metadata = state_metadata(registry.item(db, item.id)) | {"run_id": finished.run_id}
        return MaterializeResult(asset_key=naming.asset_key(item.workspace, item.table), metadata=metadata)

    @multi_asset(specs=specs, can_subset=True)
    def refresh_copies(context: AssetExecutionContext) -> Iterator[MaterializeResult[None]]:
        failures = []
        for key in sorted(context.selected_asset_keys):
            try:
                yield refresh(context, copies[key])
            except CarbonError as error:
                failures.append(f"{copies[key].table}: {error.public}")
        if failures:
            raise Failure("\n".join(failures), allow_retries=False)

    return refresh_copies
