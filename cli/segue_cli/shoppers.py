"""Simulated shoppers, who are shown a slot's lists and send events back."""

import math
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl

from segue.client import Client, ServiceError
from segue.client.calls import UserEvent
from segue.ranking.request import MAX_K
from segue_service.http.history_schemas import MAX_EVENTS
from segue_service.journal.results import SIMULATED
from segue_training.data.demo_shop import write_shop

BUYS_IF_SHOWN, BUYS_UNAIDED = 0.8, 0.4
"""The chance of buying a wanted item that the list shows, and one that it doesn't."""
IDLE_CLICKS = 0.05
"""The chance of a click on an item that the shopper doesn't want."""
VISITS = 6
TREND_WAVES = 20


def simulate(client: Client, slot: str, shoppers: int, seed: int | None = None) -> Iterator[int]:
    """Send shoppers through the slot, and yield how many have been.

    Each wants what a new customer of the demo shop would buy, and doesn't know their arm. So an
    arm wins only by showing people what they want.
    """
    rng = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder:
        shop_seed = int(rng.integers(1, 2**31))
        shop = write_shop(Path(folder), min(shoppers, 5_000), shop_seed, orders=True)
        prices = dict(pl.read_csv(shop.items)["item_id", "price"].rows())
        customers = pl.read_csv(shop.log).group_by("user_id", maintain_order=True).agg("item_id")
    wishes = customers["item_id"].to_list()
    for number in range(shoppers):
        user_id = f"{SIMULATED}{rng.bytes(8).hex()}"
        for wanted in wishes[number % len(wishes)][:VISITS]:
            _visit(client, slot, user_id, wanted, prices[wanted], rng)
        yield number + 1


def least_trending(client: Client) -> str:
    return client.recommend(model="trending", k=MAX_K).items[-1].item_id


def start_trend(client: Client, item_id: str) -> Iterator[int]:
    """Send waves of new shoppers to one item, enough to top the list. Yields its place in it."""
    leader = client.recommend(model="trending").items[0].score
    shoppers = min(math.ceil(2 * leader / TREND_WAVES), MAX_EVENTS)
    for _ in range(TREND_WAVES):
        users = (f"{SIMULATED}{uuid.uuid4().hex}" for _ in range(shoppers))
        client.send_events(
            [{"user_id": own, "item_id": item_id, "event_type": "view"} for own in users]
        )
        trending = [item.item_id for item in client.recommend(model="trending", k=MAX_K).items]
        yield [*trending, item_id].index(item_id) + 1


def wait_for(client: Client, seconds: float = 300) -> None:
    give_up_at = time.monotonic() + seconds
    while time.monotonic() < give_up_at:
        with suppress(ServiceError):
            client.model()
            return
        time.sleep(0.2)


def _visit(
    client: Client, slot: str, user_id: str, wanted: str, price: float, rng: np.random.Generator
) -> None:
    reply = client.recommend(user_id=user_id, slot=slot)
    shown = [item.item_id for item in reply.items]
    clicked = wanted if wanted in shown else None
    if shown and not clicked and rng.random() < IDLE_CLICKS:
        clicked = str(rng.choice(shown))
    events: list[UserEvent] = []
    if clicked:
        events.append(
            {
                "user_id": user_id,
                "item_id": clicked,
                "event_type": "click",
                "request_id": reply.request_id,
            }
        )
    if rng.random() < (BUYS_IF_SHOWN if wanted in shown else BUYS_UNAIDED):
        events.append(
            {"user_id": user_id, "item_id": wanted, "event_type": "purchase", "value": price}
        )
    if events:
        client.send_events(events)
