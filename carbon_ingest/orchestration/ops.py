"""The five ops. Each hands its work to the step of the same name."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any, TypeVar

from dagster import Config, Failure, In, OpExecutionContext, Out, Output, graph, op
from pydantic import Field

from carbon_ingest.copying import steps
from carbon_ingest.copying.load import ATTEMPTS, back_off
from carbon_ingest.copying.plan import Outcome, Work
from carbon_ingest.copying.steps import CopyRun
from carbon_ingest.errors import CarbonError, PassingError
from carbon_ingest.model.connection import Ticket
from carbon_ingest.orchestration.attendance import Attendance
from carbon_ingest.orchestration.events import Event, Mirror

T = TypeVar("T")

_RESOURCES = {"attendance", "credentials", "items"}


class RefreshConfig(Config):
    full: bool = Field(False, description="Read every row again, and swap the contents.")
    readers: int | None = Field(None, ge=1, le=256, description="How many connections read at once.")


@contextmanager
def _step(context: OpExecutionContext, *, compensate: bool) -> Iterator[CopyRun]:
    """Keeps the run alive, and shows Dagster a failure's cause without its row values.

    Dagster runs nothing downstream of an op that gave no output, so such an op must compensate for itself.
    """
    attendance: Attendance = context.resources.attendance
    run, failure = None, None
    try:
        run = attendance.copy_run(context, context.resources.credentials.vend)
        with run.beating():
            yield run
    except BaseException as error:
        attendance.error = attendance.error or error
        if run and compensate:
            attendance.outcomes = steps.compensate_if_phantom(run, attendance.outcomes, error)
        if not isinstance(error, CarbonError):
            raise
        failure = Failure(error.public, metadata={"code": error.code}, allow_retries=False)
    # Raised out here so that Dagster does not log the original as its context.
    if failure:
        raise failure


def _patiently(context: OpExecutionContext, run: CopyRun, step: Callable[[], T]) -> T:
    """Someone at a terminal wants to hear at once that the origin is unreachable; a schedule should try again."""
    for failures in range(1, 1 if context.resources.attendance.observer else ATTEMPTS):
        try:
            return step()
        except PassingError as error:
            run.errors.clear()
            run.observer.notice(f"{error.message} Trying again.")
            run.pause(10 * back_off(failures))
    return step()


def _described(context: OpExecutionContext, run: CopyRun, ticket: Ticket | None) -> Work:
    """An input from an earlier run is stale: its ticket is revoked, and its table may have been compensated."""
    fresh = ticket if ticket and ticket.run_id == run.id else steps.authorize(run)
    return _patiently(context, run, lambda: steps.describe_origin(run, fresh))


def _is_ours(run: CopyRun, work: Work | None) -> bool:
    return work is not None and work.ticket.run_id == run.id


@op(required_resource_keys=_RESOURCES, out=Out(Any), description="Checks every right, and issues the run's ticket.")
def authorize(context: OpExecutionContext, config: RefreshConfig) -> Any:
    with _step(context, compensate=True) as run:
        return steps.authorize(run)


@op(required_resource_keys=_RESOURCES, out=Out(Any), description="Reads the origin's catalog and makes the plan.")
def describe_origin(context: OpExecutionContext, ticket: Any) -> Any:
    with _step(context, compensate=True) as run:
        return _described(context, run, ticket)


@op(
    required_resource_keys=_RESOURCES,
    out=Out(Any),
    description="Registers a new item as pending, and creates its table.",
)
def create_table(context: OpExecutionContext, plan: Any) -> Any:
    with _step(context, compensate=True) as run:
        return steps.create_table(run, plan if _is_ours(run, plan) else _described(context, run, None))


@op(
    required_resource_keys=_RESOURCES,
    ins={"plan": In(Any)},
    out=Out(Any),
    description="Reads, merges and commits once.",
)
def merge_load(context: OpExecutionContext, plan: Any) -> Iterator[Event | Output[Any]]:
    """Gives its output even when it fails, so that this op shows red and compensation still runs."""
    attendance: Attendance = context.resources.attendance
    try:
        with _step(context, compensate=False) as run:
            work = plan if _is_ours(run, plan) else steps.create_table(run, _described(context, run, None))
            attendance.outcomes = list(work.outcomes)
            yield from _loading(run, work, attendance.outcomes, Mirror(run.order.workspace, context.resources.items))
            if failed := [outcome for outcome in attendance.outcomes if outcome.status == "failed"]:
                raise steps.schema_failure(failed, len(attendance.outcomes))
    except Exception:
        yield Output(attendance.outcomes)
        raise
    yield Output(attendance.outcomes)


def _loading(run: CopyRun, work: Work, outcomes: list[Outcome], mirror: Mirror) -> Iterator[Event]:
    """Dagster stores an event when the op yields it, so the step runs beside the op and reports through a queue."""
    reports: SimpleQueue[Any] = SimpleQueue()
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(steps.merge_load, run, work, outcomes, lambda *report: reports.put(report))
        loading.add_done_callback(lambda _: reports.put(None))
        try:
            yield from filter(None, (mirror.event(*report) for report in iter(reports.get, None)))
        except BaseException:
            run.observer.cancelled.set()
            raise
    loading.result()


@op(
    required_resource_keys=_RESOURCES,
    description="Removes a pending item that the catalog says does not exist.",
)
def compensate_if_phantom(context: OpExecutionContext, outcomes: Any) -> None:
    attendance: Attendance = context.resources.attendance
    with _step(context, compensate=False) as run:
        attendance.outcomes = steps.compensate_if_phantom(run, outcomes or [], attendance.error)


@graph(name="copy")
def copy_graph() -> None:
    compensate_if_phantom(merge_load(create_table(describe_origin(authorize()))))
