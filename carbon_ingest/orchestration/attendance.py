"""What the ops of one run share: the planes, the order, and whoever is waiting for the result."""

from collections.abc import Callable
from dataclasses import dataclass, field

from dagster import OpExecutionContext

from carbon_ingest.control import runs
from carbon_ingest.copying.plan import Outcome
from carbon_ingest.copying.steps import CopyRun
from carbon_ingest.errors import CarbonError
from carbon_ingest.items.planes import Planes
from carbon_ingest.items.visit import Vend
from carbon_ingest.model.copy import Order
from carbon_ingest.model.observer import Observer


class _Logged(Observer):
    def __init__(self, context: OpExecutionContext) -> None:
        super().__init__()
        self.context = context

    def notice(self, text: str) -> None:
        self.context.log.info(text)


@dataclass
class Attendance:
    planes: Planes
    standing_order: Callable[[OpExecutionContext], Order] | None = None
    """What the job does when Dagster, and not the door, starts it."""
    observer: Observer | None = None
    run: CopyRun | None = None
    outcomes: list[Outcome] = field(default_factory=list)
    error: BaseException | None = None

    def copy_run(self, context: OpExecutionContext, vend: Vend) -> CopyRun:
        """A re-execution carries out the order of the run that it repeats, and authorises it anew."""
        if self.run is None or self.run.id != context.run.run_id:
            with self.planes.control.reading() as db:
                order = runs.order_of(db, context.run.run_id) or runs.order_of(db, context.run.root_run_id or "")
            if order is None and self.standing_order is None:
                raise CarbonError("The order of this run is no longer on record.", "Run the statement again.")
            order = order or self.standing_order(context)  # type: ignore[misc]
            with self.planes.control.transaction() as db:
                runs.begin(db, context.run.run_id, order)
            self.run = CopyRun(self.planes, context.run.run_id, self.observer or _Logged(context), order, vend)
            self.outcomes, self.error = [], None
        if isinstance(self.run.observer, _Logged):
            self.run.observer.context = context
        return self.run
