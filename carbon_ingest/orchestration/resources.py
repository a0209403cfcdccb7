"""The resources through which ops, ours and users', reach credentials and items."""

from typing import Self

from dagster import ConfigurableResource
from pydantic import PrivateAttr

from carbon_ingest.control import registry, vending
from carbon_ingest.items import descriptor, remote_vending
from carbon_ingest.items.planes import Planes
from carbon_ingest.model.connection import Credential, Ticket
from carbon_ingest.model.descriptor import Descriptor
from carbon_ingest.settings import load_settings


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
        settings = self.planes.settings
        return remote_vending.vend(settings, ticket) if settings.url else self.planes.vend(ticket)


class ItemDescriptorResource(_OnPlanes):
    """Resolves items."""

    def describe(self, item_id: str) -> Descriptor:
        with self.planes.control.reading() as db:
            return descriptor.describe(db, registry.item(db, item_id))
