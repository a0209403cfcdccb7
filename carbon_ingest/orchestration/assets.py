"""Each table as an asset, downstream of what it copies or was made from."""

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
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
from carbon_ingest.model.contract import Contract, imported_under
from carbon_ingest.model.copy import Source
from carbon_ingest.model.item import Item
from carbon_ingest.model.provenance import Provenance
from carbon_ingest.orchestration import naming
from carbon_ingest.orchestration.attendance import RunAs
from carbon_ingest.orchestration.statements import refresh_as_owner
from carbon_ingest.sql.parser import parse_name


def shape_metadata(item: Item, held: Sequence[Contract]) -> dict[str, Any]:
    assert item.published is not None
    columns = item.published.shape.columns
    described = [
        TableColumn(
            each.name,
            each.full_type,
            each.origin.comment and naming.as_markdown(each.origin.comment),
            TableColumnConstraints(nullable=False) if each.required else None,
        )
        for each in columns
    ]
    metadata: dict[str, Any] = {"dagster/table_name": str(item.table), "dagster/column_schema": TableSchema(described)}
    if item.definition:
        origin = naming.origin_key(item.workspace, item.definition.source)
        deps = {each.name: [TableColumnDep(origin, each.name)] for each in columns}
        metadata["dagster/column_lineage"] = TableColumnLineage(deps)
    return metadata | ({"contract": imported_under(held)} if held else {})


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


def _source(origin: Provenance) -> Source:
    connection, schema, table = parse_name(origin.name)
    return Source(connection_id=origin.id, connection=connection, schema_name=schema, table=table)


def origin_specs(overview: Overview) -> list[AssetSpec]:
    specs: dict[AssetKey, AssetSpec] = {}

    def add(workspace: str, source: Source, metadata: dict[str, Any]) -> None:
        key, group = naming.origin_key(workspace, source), naming.plain(source.connection)
        specs[key] = AssetSpec(key, group_name=group, kinds={"postgres"}, metadata={"table": str(source)} | metadata)

    for item in overview.items:
        if item.definition:
            add(item.workspace, item.definition.source, {})
        for each in (each for each in item.inputs if each.kind == "origin"):
            add(item.workspace, _source(each), {})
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


def _upstream(items: Sequence[Item]) -> dict[str, list[Item]]:
    """The live tables that each was made from. MERGE can close a loop, which Dagster refuses, so that edge is left out."""
    live = {item.id: item for item in items}
    edges = {item.id: [live[each.id] for each in item.inputs if each.id in live] for item in items}
    while True:
        try:
            TopologicalSorter({key: [each.id for each in sources] for key, sources in edges.items()}).prepare()
            return edges
        except CycleError as loop:
            source, target = min(pairwise(loop.args[1]), key=lambda edge: live[edge[1]].created_at)
            edges[target] = [each for each in edges[target] if each.id != source]


def table_specs(overview: Overview) -> dict[str, AssetSpec]:
    """By item. A table whose writer is an asset under the table's own key is left for that asset to define."""
    upstream, specs = _upstream(overview.items), {}
    for item in (item for item in overview.items if not naming.is_users_asset(item)):
        assert item.published is not None
        held, copied = overview.contracts_of(item), [item.definition.source] if item.definition else []
        origins = [*copied, *(_source(each) for each in item.inputs if each.kind == "origin")]
        deps = [naming.origin_key(item.workspace, each) for each in origins]
        deps += [naming.asset_key(each.workspace, each.table) for each in upstream[item.id]]
        said = (item.published.shape.comment or _summary(item), imported_under(held))
        specs[item.id] = AssetSpec(
            naming.asset_key(item.workspace, item.table),
            deps=list(dict.fromkeys(deps)),
            description="\n\n".join(map(naming.as_markdown, filter(None, said))),
            group_name=naming.plain(item.table.schema_name),
            kinds={"iceberg", "postgres" if item.definition else "python" if item.writer else "sql"},
            # Dagster takes an email address or a team.
            owners=[f"team:{naming.plain(overview.owners[item.id])}"],
            metadata=shape_metadata(item, held) | ({"job": naming.job_for(item)} if item.is_refreshable else {}),
            skippable=item.is_refreshable,
        )
    return specs


def _summary(item: Item) -> str:
    if item.definition:
        return f"{'A copy' if item.is_copy else 'The columns'} of {item.definition.source}."
    return f"Written by {item.writer.consumer}." if item.writer else "Made by SQL."


def materializer(
    planes: Planes, run_as: RunAs, items: dict[AssetKey, Item], specs: list[AssetSpec]
) -> AssetsDefinition:
    """Materialize in the UI runs Dagster's own asset job. That refreshes through the door, so there is still one engine."""

    @multi_asset(specs=specs, can_subset=True)
    def refresh_tables(context: AssetExecutionContext) -> Iterator[MaterializeResult[None]]:
        selected = context.selected_asset_keys
        upstream = {
            spec.key: {each.asset_key for each in spec.deps} & selected for spec in specs if spec.key in selected
        }
        failures: dict[AssetKey, str] = {}
        for key in TopologicalSorter(upstream).static_order():
            if upstream[key] & failures.keys():
                failures[key] = "It was left as it is, since an input failed."
                continue
            try:
                run_id = refresh_as_owner(planes, run_as, items[key].id, context.op_execution_context)
            except CarbonError as error:
                failures[key] = error.public
                continue
            with planes.control.reading() as db:
                metadata = state_metadata(registry.item(db, items[key].id)) | {"run_id": run_id}
            yield MaterializeResult(asset_key=key, metadata=metadata)
        if failures:
            raise Failure("\n".join(f"{items[key].table}: {why}" for key, why in failures.items()), allow_retries=False)

    return refresh_tables
