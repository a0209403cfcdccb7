"""The resources through which ops, ours and users', reach credentials and items."""

from typing import TYPE_CHECKING, Self

from dagster import ConfigurableResource
from pydantic import PrivateAttr

from carbon_ingest.control import principals, registry, vending
from carbon_ingest.items.planes import Planes
from carbon_ingest.model.connection import Credential, Ticket
from carbon_ingest.model.item import Item
from carbon_ingest.model.names import ADMIN, DEFAULT, SERVICE, table_name
from carbon_ingest.settings import load_settings
from carbon_ingest.sql.parser import parse_name

if TYPE_CHECKING:
    from carbon_ingest.items.consumption import LoadedItem


class _OnPlanes(ConfigurableResource):  # type: ignore[type-arg]
    """Has no configuration, so that no run can point it at another home."""

    _planes: Planes | None = PrivateAttr(None)

    @classmethod
    def on(cls, planes: Planes) -> Self:
        resource = cls()
        resource._planes = planes
        return resource

    @property
    def planes(self) -> Planes:
        self._planes = self._planes or Planes(load_settings())
        return self._planes


class CredentialVendingResource(_OnPlanes):
    """Exchanges a run's ticket for a short-lived credential: from the home, or on a worker from `carbon serve`."""

    def vend(self, ticket: Ticket | None) -> Credential:
        if ticket is None:
            raise vending.no_ticket()
        if not self.planes.settings.url:
            return self.planes.vend(ticket)
        from carbon_ingest.items import remote_vending

        return remote_vending.vend(self.planes.settings, ticket)


class ItemDescriptorResource(_OnPlanes):
    """Resolves items: for a run's own record of them, and for assets that read them."""

    def item(self, item_id: str) -> Item:
        with self.planes.control.reading() as db:
            return registry.item(db, item_id)

    def load(self, consumer_id: str, item: str, *, workspace: str = DEFAULT) -> "LoadedItem":
        """The item, pinned to its current snapshot, with the rights of whoever can read the home."""
        from carbon_ingest.items.consumption import load

        with self.planes.control.reading() as db:
            actor = principals.actor(db, workspace, ADMIN, via=SERVICE)
        return load(self.planes, actor, consumer_id, table_name(parse_name(item)))
