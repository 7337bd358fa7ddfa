"""A small shop's back end on Segue: its home page, product page and search page.

With `make demo` running, `python examples/shop.py` takes one visitor through the shop. It reads
SEGUE_URL, and SEGUE_ADMIN_KEY if the service has keys. In a real shop, put each row's fields in a
slot, so that merchandisers can change them without a release.
"""

import logging
import os
import time
import uuid
from typing import Any, NamedTuple

from segue.client import Client, Reply, ServiceError

ENDLESS = "More to explore"
HOME = {
    "For you": {"k": 3, "diversity": 0.3, "boost": [{"column": "price", "power": 0.5}]},
    "Trending": {"k": 3, "model": "trending", "max_per": {"category": 1}},
    "Gifts under 20": {
        "k": 3,
        "filter": {"price": {"lte": 20}},
        "pin": [{"item_id": "cups-basic", "position": 1, "until": "2040-12-25"}],
    },
    ENDLESS: {"k": 4, "max_per": {"category": 2}, "cursor": True},
}


class Shelf(NamedTuple):
    items: list[str]
    request_id: str | None = None
    """Put it in each item's link, so that a click is credited to this list."""
    cursor: str | None = None

    @classmethod
    def of(cls, reply: Reply) -> "Shelf":
        return cls([item.item_id for item in reply.items], reply.request_id, reply.cursor)


class Shop:
    """Call these from your own routes. `visitor` is a user's ID, or a guest's session ID.

    Every page still loads when Segue doesn't answer.
    """

    def __init__(self, segue: Client) -> None:
        self._segue = segue

    def home_page(self, visitor: str) -> dict[str, Shelf]:
        return self._shelves(visitor, HOME)

    def more(self, visitor: str, cursor: str) -> Shelf:
        """The home page's last row goes on as the visitor scrolls, until its cursor is None."""
        rows = {ENDLESS: HOME[ENDLESS] | {"cursor": cursor}}
        return self._shelves(visitor, rows).get(ENDLESS, Shelf([]))

    def product_page(self, visitor: str, item_id: str) -> dict[str, Shelf]:
        rows = {
            "Goes well with it": {"k": 3, "max_per": {"brand": 2}},
            "Similar": {"k": 3, "item_id": item_id},
        }
        return self._shelves(visitor, rows, cart=[item_id])

    def search_page(self, visitor: str, words: str) -> Shelf:
        """The search engine's results, moved a little toward what this visitor would buy."""
        results = self._search_engine(words)
        row = {"candidates": results, "candidate_weight": 0.6, "exclude_seen": False}
        return self._shelves(visitor, {words: row}).get(words, Shelf(results))

    def viewed(self, visitor: str, item_id: str, request_id: str | None = None) -> None:
        event = {"user_id": visitor, "item_id": item_id, "request_id": request_id}
        self._segue.send_events([event])

    def logged_in(self, session_id: str, user_id: str) -> None:
        self._segue.merge(user_id, guest_id=session_id)

    def stock_changed(self, item_id: str, left: int) -> None:
        self._segue.set_availability(**{"available" if left else "unavailable": [item_id]})

    def _shelves(self, visitor: str, rows: dict[str, Any], **user: Any) -> dict[str, Shelf]:
        try:
            replies = self._segue.recommend_page(rows.values(), user_id=visitor, **user)
        except ServiceError:
            logging.exception("No suggestions")
            return {}
        return dict(zip(rows, map(Shelf.of, replies), strict=True))

    def _search_engine(self, words: str) -> list[str]:
        """Stands in for your own."""
        return [item["item_id"] for item in self._segue.search(words)]


def show(title: str, shelves: dict[str, Shelf]) -> None:
    print(f"\n{title}")
    for heading, shelf in shelves.items():
        print(f"  {heading}:", *shelf.items)


def visit(shop: Shop) -> None:
    session_id, user_id = f"guest-{uuid.uuid4()}", f"customer-{uuid.uuid4()}"
    show("A new guest's home page", shop.home_page(session_id))
    results = shop.search_page(session_id, "tent")
    show("A search", {"tent": results})

    shop.viewed(session_id, "tent-plus", results.request_id)
    show("The page of tent-plus", shop.product_page(session_id, "tent-plus"))

    shop.logged_in(session_id, user_id)
    home = shop.home_page(user_id)
    show("The home page after logging in", home)
    if cursor := home[ENDLESS].cursor:
        show("Scrolling down", {ENDLESS: shop.more(user_id, cursor)})

    first = home["For you"].items[0]
    shop.stock_changed(first, left=0)
    time.sleep(1)  # Every worker knows within a second.
    show(f"The home page once {first} is sold out", shop.home_page(user_id))
    shop.stock_changed(first, left=20)


if __name__ == "__main__":
    url = os.environ.get("SEGUE_URL", "http://127.0.0.1:8000")
    with Client(url, key=os.environ.get("SEGUE_ADMIN_KEY")) as client:
        visit(Shop(client))
