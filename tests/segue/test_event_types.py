"""The table of event types, and a team's additions to it."""

import pytest

from segue.data.event_types import EventMeanings

USUAL = {
    "click": "view_item, AddToCart, add-to-cart, Product Added, begin_checkout, Checkout Started, "
    "sale_banner_click, view_order_history, conversation_started, view_return_policy, "
    "returning_visit, impression_click, hidden_gem_view, block_click, avoid, 購入",
    "like": "like, thumbsUp, add_to_wishlist, Product Added to Wishlist, favourite",
    "conversion": "Purchase, buy, transaction, Order Completed, Placed Order, Ordered Product, "
    "checkout_completed, orders/create, purchase-complete, CompletePayment, ｐｕｒｃｈａｓｅ",
    "fulfilment": "order_shipped, Order Delivered, Fulfilled Order, orders/paid, delivered",
    "refund": "Order Refunded, RETURN, cancelled, Cancelled Order, order.canceled, chargeback",
    "ignored": "impression, productImpressions, view_item_list, Product List Viewed, skip, unlike, "
    "removeFromCart, Product Removed, product_removed_from_cart, cart_remove, order_failed, "
    "Product Removed from Wishlist, undislike, subscription_cancelled, return_requested",
    "dislike": "dislike, Disliked, thumbs_down, not interested, hide_item, downvote",
}


@pytest.mark.parametrize("kind", USUAL)
def test_names_match_whole_however_they_are_spelled(kind):
    names = USUAL[kind].split(", ")
    assert {name: EventMeanings().kind(name) for name in names} == dict.fromkeys(names, kind)


def test_only_purchases_and_likes_affirm():
    names = [None, "", "view", "add_to_cart", "purchase", "like", "delivered", "unlike", "refund"]
    assert list(filter(EventMeanings().affirms, names)) == ["purchase", "like"]


def test_a_teams_types_extend_the_table_in_every_spelling():
    meanings = EventMeanings.from_options(
        {
            "conversion_events": ["Kauf Fertig"],
            "refund_events": ["storno"],
            "ignore_events": ["like", "refund"],
            "keep_events": ["purchase", "Skip"],
            "event_meanings": {"storno": "interest", "like": "interest"},
        }
    )
    names = ["kauf_fertig", "storno", "like", "refund", "purchase", "skip"]
    kinds = ["conversion", "refund", "ignored", "refund", "conversion", "click"]
    assert list(map(meanings.kind, names)) == kinds


def test_what_a_bundle_recorded_keeps_its_meaning():
    recorded = {"view_return_policy": "ignored", "order_failed": "interest", "x_hate": "dislike"}
    meanings = EventMeanings.from_options({"event_meanings": recorded})
    assert {name: meanings.of(name) for name in recorded} == recorded
