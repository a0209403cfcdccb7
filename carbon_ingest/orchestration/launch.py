"""Runs an order as its Dagster job, in this process, for the door.

`execute_in_process` is Dagster's public way, but it replaces the job's executor and gives the run no code location.
The run would then be missing from its job's page, could not be re-executed, and would skip compensation.
"""

import logging
from dataclasses import dataclass
from typing import Any

from dagster import InitLoggerContext, logger
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.execution.api import execute_run
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteJobOrigin, RemoteRepositoryOrigin

from carbon_ingest.control import contracts, runs
from carbon_ingest.copying.plan import Outcome
from carbon_ingest.errors import CarbonError
from carbon_ingest.items.planes import Planes
from carbon_ingest.model.copy import Order
from carbon_ingest.model.item import Item
from carbon_ingest.model.names import TableName
from carbon_ingest.model.observer import Observer
from carbon_ingest.model.value import new_id
from carbon_ingest.orchestration import naming
from carbon_ingest.orchestration.attendance import Attendance
from carbon_ingest.orchestration.events import table_event
from carbon_ingest.orchestration.instance import open_instance
from carbon_ingest.orchestration.jobs import copy_job, job_resources


@logger
def _silent(_: InitLoggerContext) -> Any:
    """Events still reach the event log. The terminal belongs to the caller."""
    return logging.Logger("carbon-run", logging.CRITICAL + 1)


@dataclass(frozen=True)
class Finished:
    run_id: str
    outcomes: list[Outcome]
    errors: dict[TableName, CarbonError]
    error: BaseException | None


class Launcher:
    def __init__(self, planes: Planes) -> None:
        self.planes, self.instance = planes, open_instance(planes.settings)

    def launch(self, order: Order, observer: Observer) -> Finished:
        planes, instance = self.planes, self.instance
        run_id, name, attendance = new_id(), naming.job_of(order), Attendance(planes, observer=observer)
        with planes.control.transaction() as db:
            runs.begin(db, run_id, order)
        job = copy_job(name, job_resources(planes, lambda: attendance), logger_defs={"silent": _silent})
        location = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin(naming.LOCATION), "__repository__")
        run = instance.create_run_for_job(
            job,
            run_id=run_id,
            tags={"carbon/principal": order.principal, "carbon/workspace": order.workspace},
            remote_job_origin=RemoteJobOrigin(location, name),
        )
        # The logger is not in the stored configuration, which must also suit the job of the code location.
        result = execute_run(InMemoryJob(job), run._replace(run_config={"loggers": {"silent": {}}}), instance)
        errors = attendance.run.errors if attendance.run else {}
        error = attendance.error
        if error is None and not result.success:
            error = CarbonError(f"Dagster failed the run {run_id}.", "Its event log says why: see `carbon ui`.")
        # Compensation found that the commit had been applied after all.
        if order.table is not None and any(outcome.status == "copied" for outcome in attendance.outcomes):
            error = None
        return Finished(run_id, attendance.outcomes, errors, error)

    def announce(self, item: Item, *, changed: bool) -> None:
        """Tells Dagster of a derived table's new rows, unless the asset that wrote them does so itself."""
        if not naming.is_users_asset(item):
            with self.planes.control.reading() as db:
                held = contracts.of_item(db, item)
            self.instance.report_runless_asset_event(table_event(item, held, changed))

    def close(self) -> None:
        self.instance.dispose()
