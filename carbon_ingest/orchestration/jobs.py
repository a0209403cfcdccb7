"""The job of a copy."""

from typing import Any

from dagster import (
    InputContext,
    IOManager,
    IOManagerDefinition,
    JobDefinition,
    OutputContext,
    ResourceDefinition,
    in_process_executor,
)

from carbon_ingest.orchestration.attendance import Attendance
from carbon_ingest.orchestration.ops import copy_graph
from carbon_ingest.orchestration.resources import CredentialVendingResource, ItemDescriptorResource

# An op runs once its inputs exist, even if the op that gave them then failed.
_EXECUTOR = in_process_executor.configured({"step_dependency_config": {"require_upstream_step_success": False}})


class _HandOver(IOManager):
    """Outputs pass in memory. A re-execution finds none, and its first op works them out again."""

    def __init__(self) -> None:
        self._outputs: dict[str, Any] = {}

    def handle_output(self, context: OutputContext, obj: Any) -> None:
        self._outputs[context.step_key] = obj

    def load_input(self, context: InputContext) -> Any:
        return self._outputs.get(context.upstream_output.step_key) if context.upstream_output else None


def copy_job(name: str, attendance: Attendance, **options: Any) -> JobDefinition:
    resources = {
        "attendance": attendance,
        "credentials": CredentialVendingResource.on(attendance.planes),
        "items": ItemDescriptorResource.on(attendance.planes),
    }
    definitions: dict[str, Any] = {key: ResourceDefinition.hardcoded_resource(each) for key, each in resources.items()}
    definitions["io_manager"] = IOManagerDefinition(lambda _: _HandOver())
    return copy_graph.to_job(name, resource_defs=definitions, executor_def=_EXECUTOR, **options)
