"""The versions that a worker holds: the live one, and those that experiments' arms name."""

import asyncio
from collections.abc import Callable, Mapping
from typing import NamedTuple

from segue_service.inference.chores import repeat
from segue_service.inference.engine import Engine
from segue_service.inference.following import Following
from segue_service.stores.errors import StoreError


class Engines(NamedTuple):
    """It is replaced and never changed, so one call uses the same versions throughout."""

    live: Engine
    by_version: Mapping[str, Engine]
    """The live one too."""

    def of(self, slot: str | None, user_id: str | None) -> Engine:
        """The one that answers this user's arm. Raises `RequestError` for an unknown slot."""
        slots = self.live.recommender.slots
        if slot is None or not slots.versions:
            return self.live
        return self.by_version.get(slots.find(slot, user_id).version or "", self.live)


class Followings:
    """Each version follows the feed in a task of its own, from where its log ends."""

    def __init__(self, new_following: Callable[[Engine], Following], first: Engine) -> None:
        self._new_following = new_following
        self.of = {first: new_following(first)}
        self._tasks: dict[Engine, asyncio.Task[None]] = {}

    async def start(self, engine: Engine) -> None:
        """Catch a version up, and keep it so. Only the first may start while the store is down."""
        following = self.of.get(engine) or self._new_following(engine)
        await following.poll()
        if engine not in self.of and not following.follower.store_is_up:
            raise StoreError(
                "The store is down, so it would lack the live counts and the items' edits."
            )
        self.of[engine] = following
        self._tasks[engine] = asyncio.create_task(repeat(following.poll, following.pause))

    def stop(self, engine: Engine) -> None:
        del self.of[engine]
        self._tasks.pop(engine).cancel()

    async def settle(self) -> None:
        """Wait for every version to take up what this worker has just stored."""
        first, *others = self.of.values()
        await (
            asyncio.gather(*map(Following.settle, self.of.values())) if others else first.settle()
        )

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
