"""The door of a home that this process can read, which makes it the administrator."""

from carbon_ingest.control import principals
from carbon_ingest.door.client import Caller
from carbon_ingest.door.door import Door
from carbon_ingest.items.planes import Planes
from carbon_ingest.model.names import ADMIN, DEFAULT, SERVICE
from carbon_ingest.model.observer import Observer
from carbon_ingest.model.result import Result
from carbon_ingest.settings import Settings
from carbon_ingest.sql.parser import Parsed, parse_script
from carbon_ingest.sql.statements import Statement


class Local:
    def __init__(self, settings: Settings) -> None:
        self.door = Door(Planes(settings))

    def run(self, caller: Caller, request: Parsed | Statement, observer: Observer) -> Result:
        with self.door.planes.control.reading() as db:
            admin = principals.actor(db, caller.workspace or DEFAULT, ADMIN)
        session = self.door.session(admin, observer, caller.acting_as, caller.purpose)
        return self.door.run(session, request.statement if isinstance(request, Parsed) else request)

    def run_as(self, workspace: str, principal: str, text: str, observer: Observer) -> Result:
        """For Dagster's jobs, which act for an owner or as the service principal."""
        with self.door.planes.control.reading() as db:
            actor = principals.actor(db, workspace, principal, via=SERVICE)
        session, result = self.door.session(actor, observer), Result()
        for parsed in parse_script(text):
            result = self.door.run(session, parsed.statement)
        return result

    def close(self) -> None:
        self.door.close()
