"""The resources through which ops, ours and users', reach credentials and items."""

from typing import TYPE_CHECKING, Self

from dagster import ConfigurableResource
from pydantic import PrivateAttr

import carbon_ingest
from carbon_ingest.control import contracts, registry, vending
from carbon_ingest.items.planes import Planes
from carbon_ingest.items.requests import Freshness
from carbon_ingest.model.connection import Credential, Ticket
from carbon_ingest.model.contract import Contract
from carbon_ingest.model.item import Item
from carbon_ingest.settings import load_settings

if TYPE_CHECKING:
    from carbon_ingest.items.loaded import LoadedItem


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

    def resolve(self, item_id: str) -> tuple[Item, tuple[Contract, ...]]:
        with self.planes.control.reading() as db:
            item = registry.item(db, item_id)
            return item, contracts.of_item(db, item)

    def load(
        self,
        consumer_id: str,
        item: str,
        *,
        workspace: str | None = None,
        freshness: Freshness = "eventual",
        purpose: str | None = None,
    ) -> "LoadedItem":
        """`load_item_for_consumption`, called as any program would."""
        loaded: LoadedItem = carbon_ingest.load_item_for_consumption(
            consumer_id, item, workspace=workspace, freshness=freshness, purpose=purpose
        )
        return loaded
