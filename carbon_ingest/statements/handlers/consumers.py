"""A consumer's requests: load, read and export."""

import json
from contextlib import nullcontext
from typing import Any

from carbon_ingest.compiler.query import Reference
from carbon_ingest.control import access, contracts, registry, uses
from carbon_ingest.errors import UsageError
from carbon_ingest.model import odrl
from carbon_ingest.model.access import Privilege
from carbon_ingest.model.contract import strictest
from carbon_ingest.model.descriptor import Route
from carbon_ingest.model.names import dotted
from carbon_ingest.model.result import Result
from carbon_ingest.model.value import new_id
from carbon_ingest.query import inputs, requests
from carbon_ingest.query.execution import QueryResult, run_query
from carbon_ingest.query.inputs import LakeInput, ReadContext
from carbon_ingest.query.item_reader import ItemReader
from carbon_ingest.sql.parser import parse_name
from carbon_ingest.sql.reads import Slice, query_of
from carbon_ingest.statements.handlers.queries import streamed
from carbon_ingest.statements.session import Session
from carbon_ingest.tables.descriptor import describe

MAX_LABEL_LENGTH = 512


def label(text: str, what: str = "A consumer's id") -> str:
    if not (isinstance(text, str) and 0 < len(text) <= MAX_LABEL_LENGTH and text.isprintable()):
        raise UsageError(f"{what} must be 1 to {MAX_LABEL_LENGTH} printable characters.")
    return text


def load(session: Session, request: requests.LoadItem) -> Result:
    actor, name = session.actor, session.table(parse_name(request.item))
    context = ReadContext(actor, session.purpose, "LOAD", about=f"for {label(request.consumer)}")
    with session.control.concurrent() as db:
        table, item = registry.live(db, actor, name, context.action)
        inputs.authorize_read(db, context, table, item)
    caught_up, why = None, f"{name} is read at its origin." if item.route == "origin" else None
    if request.freshness == "strict" and not why:
        from carbon_ingest.ingest.freshness import lag

        behind = lag(session.services, session.observer, actor, table, item)
        caught_up, why = not behind, behind and f"Strict freshness was asked for, and {behind}"
    route: Route = "origin" if why else "lake"
    with session.control.concurrent() as db:
        _, item = registry.by_id(db, actor, item.id)
        if why:
            connection, _ = inputs.authorize_origin_read(db, context, item, why)
            access.record(db, actor, "ROUTE READ", connection, why)
        described = describe(db, actor, item, caught_up, route)
        uses.record(db, actor, item.id, "consumer", request.consumer, None if why else described.identity.snapshot_id)
    return Result.of(descriptor=described.model_dump_json())


def read(session: Session, request: requests.ReadItem) -> Result:
    context = ReadContext(
        session.actor, request.pin.purpose or session.purpose, "READ", about=f"for {label(request.consumer)}"
    )
    reader = ItemReader(session.services, session.observer, context, request)
    if request.page_size is None:
        return streamed(reader.rows())
    query_result, after = reader.page(request.page_size)
    return streamed(nullcontext(query_result), lambda _: {requests.CURSOR: after})


def export(session: Session, request: requests.ExportItem) -> Result:
    """The rows, with what their manifest must say in the schema's metadata."""
    destination = label(request.destination, "The name of the file")
    context = ReadContext(session.actor, session.purpose, "EXPORT", Privilege.EXPORT, f"to {destination}")

    def manifest(query_result: QueryResult) -> dict[bytes, str]:
        (source,) = query_result.inputs
        fields: dict[str, Any] = {
            "table": source.provenance[0].name,
            "by": session.actor.name,
            "purpose": session.purpose,
        }
        with session.control.concurrent() as db:
            if source.item:
                snapshot_id = source.snapshot_id if isinstance(source, LakeInput) else None
                described = describe(db, session.actor, registry.live_item(db, source.item.id))
                provenance, bound_by = described.governance.provenance, described.governance.contracts
                # The manifest goes to other people, so it does not say where our files are.
                descriptor = described.model_dump(mode="json", exclude={"pointer": {"metadata_location"}})
                fields |= {"snapshot_id": snapshot_id, "descriptor": descriptor}
                uses.record(db, session.actor, source.item.id, "export", destination, snapshot_id)
            else:
                provenance, relation = source.provenance, dotted(*source.reference.name[1:])
                bound_by = contracts.of_relation(db, provenance[0].id, relation)
        fields["provenance"] = [source.model_dump(mode="json") for source in provenance]
        fields["contracts"] = [contract.model_dump(mode="json") for contract in bound_by]
        fields["odrl"] = odrl.policy_definition(new_id(), strictest(bound_by))
        return {requests.MANIFEST: json.dumps(fields)}

    query = query_of(Reference(parse_name(request.item)), Slice())
    return streamed(run_query(session.services, session.observer, context, query), manifest)
