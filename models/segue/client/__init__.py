"""A client for the HTTP service. `Client` and `AsyncClient` have the same methods."""

from segue.client.calls import Event, Reply, ServiceError, Stored, Unavailable, Updated, UserEvent
from segue.client.clients import AsyncClient, Client

__all__ = [
    "AsyncClient",
    "Client",
    "Event",
    "Reply",
    "ServiceError",
    "Stored",
    "Unavailable",
    "Updated",
    "UserEvent",
]
