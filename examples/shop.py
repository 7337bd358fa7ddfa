"""A small shop back end that uses Segue: events, a guest who logs in, and a sold-out item.

With `make demo` running, `python examples/shop.py` takes one visitor through the shop. It reads
SEGUE_URL, and SEGUE_ADMIN_KEY if the service has keys.
"""

import logging
import os
import time
import uuid

from segue.client import Client, ServiceError


class Shop:
    """Call these from your own routes. `visitor` is a user's ID, or a guest's session ID."""

    def __init__(self, segue: Client) -> None:
        self._segue = segue

    def viewed(self, visitor: str, item_id: str) -> None:
        event = {"user_id": visitor, "item_id": item_id, "timestamp": time.time()}
        self._segue.send_events([event])

    def logged_in(self, session_id: str, user_id: str) -> None:
        self._segue.merge(user_id, guest_id=session_id)

    def stock_changed(self, item_id: str, left: int) -> None:
        self._segue.set_availability(**{"available" if left else "unavailable": [item_id]})

    def shelf(self, visitor: str) -> list[str]:
        """What to suggest. A page should still load when Segue doesn't answer."""
        try:
            answer = self._segue.recommend(user_id=visitor, k=3, max_per={"brand": 2})
        except ServiceError:
            logging.exception("No suggestions")
            return []
        return [item.item_id for item in answer.items]


def visit(shop: Shop) -> None:
    session_id, user_id = f"guest-{uuid.uuid4()}", f"customer-{uuid.uuid4()}"
    print("A new guest sees what is popular:", *shop.shelf(session_id))

    shop.viewed(session_id, "tent-plus")
    print("After looking at a tent:", *shop.shelf(session_id))

    shop.logged_in(session_id, user_id)
    shelf = shop.shelf(user_id)
    print("After logging in:", *shelf)

    shop.stock_changed(shelf[0], left=0)
    time.sleep(1)  # Every worker knows within a second.
    print("Once the first is sold out:", *shop.shelf(user_id))
    shop.stock_changed(shelf[0], left=20)


if __name__ == "__main__":
    url = os.environ.get("SEGUE_URL", "http://127.0.0.1:8000")
    with Client(url, key=os.environ.get("SEGUE_ADMIN_KEY")) as client:
        visit(Shop(client))
