"""An event as a caller reports it."""

from typing import Annotated, NotRequired

from pydantic import ConfigDict, Field, with_config

from segue.ranking.entries import Context, Event, Id

Amount = Annotated[float, Field(strict=True, allow_inf_nan=False, ge=-1e15, le=1e15)]


@with_config(ConfigDict(extra="forbid"))
class UserEvent(Event):
    """Something that a user did. One resent with its `event_id`, item and type counts once.

    `request_id` names the list that led to it. `value` is that of the whole `quantity`.
    """

    user_id: Id
    event_id: NotRequired[Id | None]
    request_id: NotRequired[Id | None]
    quantity: NotRequired[Amount | None]
    value: NotRequired[Amount | None]
    context: NotRequired[Context | None]
    rating: NotRequired[Amount | None]
