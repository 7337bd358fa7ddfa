"""What each event type means. Logs, live histories and experiment results share this one table.

A name matches as a whole, whatever its case and separators: `AddToCart` is `add-to-cart`, and
`view_return_policy` is no return. A type that is not in the table is a click.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from itertools import product
from typing import Any, Self


class Meaning(StrEnum):
    """What an event does to a history. Bundles record these values."""

    INTEREST = "interest"
    IGNORED = "ignored"
    """Says nothing of what the user wants, so the event is left out of their history."""
    DISLIKE = "dislike"
    """The event is left out of the history, and its item is not recommended to that user."""


class EventKind(StrEnum):
    """What the user did. It is finer than `Meaning`, which it decides."""

    CLICK = "click"
    LIKE = "like"
    CONVERSION = "conversion"
    FULFILMENT = "fulfilment"
    """A later step of an order that was already placed, such as its delivery."""
    REFUND = "refund"
    """A return, a refund or a cancellation."""
    IGNORED = "ignored"
    DISLIKE = "dislike"

    @property
    def meaning(self) -> Meaning:
        if self is EventKind.DISLIKE:
            return Meaning.DISLIKE
        is_ignored = self in (EventKind.REFUND, EventKind.IGNORED)
        return Meaning.IGNORED if is_ignored else Meaning.INTEREST


def event_type_name(text: str) -> str:
    """How a type is stored and shown, so that `Purchase` in a log is `purchase` in a request."""
    return text.strip().casefold()


@lru_cache(maxsize=1024)
def event_type_key(text: str) -> str:
    """What all spellings of one type have in common."""
    return re.sub(r"[\s_./:'’-]+", "", unicodedata.normalize("NFKC", text).casefold())


def _pairs(verbs: str, nouns: str) -> list[str]:
    """Each verb before and after each noun, as in `cancel_order` and `order_cancelled`."""
    return [
        name
        for verb, noun in product(verbs.split(), nouns.split())
        for name in (verb + noun, noun + verb)
    ]


def _alone_or_with(verbs: str, nouns: str) -> list[str]:
    return [*verbs.split(), *_pairs(verbs, nouns)]


_ITEMS = (
    "item items product products content article post video track song movie listing offer "
    "recommendation recommendations rec recs"
)
_ORDERS = "order orders purchase transaction payment checkout booking sale order_item line_item"
_PLACEMENTS = (
    "list item_list product_list item_card product_card card tile carousel widget banner feed ad "
    "promo promotion search search_result search_results home homepage page slot"
)
_SAVED_LISTS = (
    "wishlist watchlist favorite favorites favourite favourites bookmark library playlist"
)
_BASKETS = "cart basket bag shopping_cart"


def _moves(verbs: str, preposition: str, lists: str) -> list[str]:
    """Such as `cart_remove`, `remove_from_cart` and `product_removed_from_cart`."""
    actions = _alone_or_with(verbs, "item product")
    return [
        *_pairs(" ".join(actions), lists),
        *map("".join, product(actions, [preposition], lists.split())),
    ]


_NAMES: dict[EventKind, Iterable[str]] = {
    EventKind.LIKE: [
        *_alone_or_with(
            "like liked likes love loved favorite favorited favourite favourited fav save saved "
            "bookmark bookmarked star starred heart upvote upvoted vote_up thumb_up thumbs_up "
            "wishlist wishlisted",
            _ITEMS,
        ),
        *_moves("add added", "to", _SAVED_LISTS),
    ],
    EventKind.CONVERSION: [
        *_alone_or_with(
            "purchase purchases purchased buy bought order orders ordered reorder reordered "
            "repurchase sale sales sold transaction conversion converted booking booked rent "
            "rented rental subscribe subscribed subscription",
            _ITEMS,
        ),
        *_pairs(
            "place placed create created submit submitted complete completed success successful "
            "succeeded confirm confirmed confirmation made",
            _ORDERS,
        ),
        *_pairs("start started create created purchase purchased", "subscription"),
        *_pairs("purchase transaction order", "ecommerce in_app online offline store af"),
    ],
    EventKind.FULFILMENT: _alone_or_with(
        "paid invoiced approved processing processed packed ship shipped shipment dispatched "
        "in_transit out_for_delivery deliver delivered delivery fulfilled fulfillment fulfilment "
        "picked_up",
        f"{_ORDERS} item product package shipment",
    ),
    EventKind.REFUND: [
        *_alone_or_with(
            "refund refunds refunded partial_refund partially_refunded return returns returned "
            "cancel canceled cancelled cancellation cancelation chargeback void voided",
            f"{_ORDERS} {_ITEMS}",
        ),
        *_pairs("create created issued processed complete completed", "refund return"),
    ],
    EventKind.IGNORED: [
        *_alone_or_with(
            "impression impressions imp exposure exposed shown displayed served",
            f"{_ITEMS} {_PLACEMENTS}",
        ),
        *_pairs(
            "view viewed",
            "list item_list product_list promotion search_results search_result collection",
        ),
        *_alone_or_with(
            "remove removed removal delete deleted skip skipped undo unlike unliked undislike "
            "unfavorite unfavorited unfavourite unfavourited unfav unsave unsaved unfollow "
            "unfollowed unsubscribe unsubscribed unwish unwishlist unbookmark unstar unhide "
            "unblock",
            f"{_ITEMS} like dislike rating review order",
        ),
        *_moves("remove removed removal delete deleted", "from", f"{_BASKETS} {_SAVED_LISTS} list"),
        *_alone_or_with("failed failure declined rejected", _ORDERS),
        *_pairs("cancel canceled cancelled cancellation", "subscription"),
        *_pairs("request requested rejected", "refund return cancel cancellation"),
    ],
    EventKind.DISLIKE: _alone_or_with(
        "dislike disliked dislikes thumb_down thumbs_down downvote downvoted vote_down "
        "not_interested hate hated hide hidden block blocked dont_recommend do_not_recommend",
        f"{_ITEMS} feedback",
    ),
}
# Not through `event_type_key`, which would take most of this module's import time.
_TABLE = {name.replace("_", ""): kind for kind, names in _NAMES.items() for name in names}

OPTIONS = {
    "ignore_events": Meaning.IGNORED,
    "dislike_events": Meaning.DISLIKE,
    "keep_events": Meaning.INTEREST,
}
"""The read option that gives each meaning."""

KIND_OPTIONS = {
    "conversion_events": EventKind.CONVERSION,
    "refund_events": EventKind.REFUND,
    "like_events": EventKind.LIKE,
}
"""The read option that gives each kind that is finer than a meaning."""

_PLAIN_KINDS = {
    Meaning.INTEREST: EventKind.CLICK,
    Meaning.IGNORED: EventKind.IGNORED,
    Meaning.DISLIKE: EventKind.DISLIKE,
}


@dataclass(frozen=True)
class EventMeanings:
    """The table, with a team's own types laid over it."""

    given: Mapping[str, EventKind] = field(default_factory=dict)
    """The types that differ from the table, by `event_type_key`."""

    @classmethod
    def from_options(cls, reading: Mapping[str, Any]) -> Self:
        """`reading` is a manifest's `reading`, or the fields of a `ReadOptions`."""
        meanings = [
            *reading.get("event_meanings", {}).items(),
            *((name, OPTIONS[option]) for option in OPTIONS for name in reading.get(option, ())),
        ]
        by_key = {event_type_key(name): Meaning(meaning) for name, meaning in meanings}
        given = {
            key: _PLAIN_KINDS[meaning]
            for key, meaning in by_key.items()
            if _TABLE.get(key, EventKind.CLICK).meaning is not meaning
        }
        for option, kind in KIND_OPTIONS.items():
            given |= dict.fromkeys(map(event_type_key, reading.get(option, ())), kind)
        return cls(given)

    def kind(self, event_type: str | None) -> EventKind:
        key = event_type_key(event_type or "")
        return self.given.get(key) or _TABLE.get(key, EventKind.CLICK)

    def of(self, event_type: str | None) -> Meaning:
        return self.kind(event_type).meaning

    def affirms(self, event_type: str | None) -> bool:
        """Whether it is a purchase or a like, which undoes an earlier dislike of the item."""
        return self.kind(event_type) in (EventKind.CONVERSION, EventKind.LIKE)
