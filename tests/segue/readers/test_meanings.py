"""Which rows are interest: event types, returns, dislikes and --where."""

import polars as pl
import pytest

from segue.data.catalog import Catalog
from segue.data.event_types import EventMeanings, event_type_name
from segue.data.mapped_log import MappedLog
from segue.errors import InputError
from segue.readers.events import read_log
from segue.readers.options import ReadOptions

USUAL = {
    "interest": "view_item, Purchase, like, addToCart, returning_visit, impression_click, "
    "hidden_gem_view, block_click, Product Viewed, avoid",
    "ignored": "impression, productImpressions, view_item_list, Product List Viewed, skip, unlike, "
    "remove-from-cart, removeFromCart, Product Removed, Order Refunded, RETURN, cancelled, "
    "undislike",
    "dislike": "dislike, Disliked, thumbs_down, thumbsDown, not interested, hide_item, downvote",
}
FEEDBACK = (
    "user,sku,feedback\n1,a,like\n1,b,impression\n1,c,dislike\n2,b,like\n2,b,refund\n3,a,dislike"
)


@pytest.mark.parametrize("meaning", USUAL)
def test_usual_names_have_their_meanings(meaning):
    names = USUAL[meaning].split(", ")
    found = {name: EventMeanings().of(event_type_name(name)) for name in names}
    assert found == dict.fromkeys(names, meaning)


def test_only_interest_is_an_event_and_dislikes_reach_their_user(read):
    log = read(FEEDBACK)
    assert log.item_ids.gather(log.items).to_list() == ["a", "b"]
    assert log.report.dropped == {"ignored event type": 2, "dislike": 2}
    assert log.report.event_meanings["refund"] == "ignored"
    assert any(
        '"impression", "refund"' in text and "--keep-events" in text for text in log.report.warnings
    )
    mapped = MappedLog(log, Catalog(pl.DataFrame({"item_id": ["c", "b", "a"]})), ())
    assert [items.tolist() for items in mapped.dislikes(0, 5)] == [[0], []]


def test_flags_change_meanings_and_a_bundle_records_them(read):
    flags = {"keep_events": "Impression", "dislike_events": "refund", "ignore_events": "dislike"}
    log = read(FEEDBACK, **flags)
    assert (log.report.events, log.dislikes["item_id"].to_list()) == (3, ["b"])
    stored = ReadOptions(**flags).with_findings(log.report).to_store(None)
    assert stored["event_meanings"]["like"] == "interest"
    assert EventMeanings.from_options(stored).of("refund") == "dislike"
    later = ReadOptions(ignore_events="impression").over(ReadOptions.model_validate(stored))
    assert EventMeanings.from_options(dict(later)).of("impression") == "ignored"
    with pytest.raises(InputError, match="--ignore-events and --keep-events"):
        ReadOptions.from_flags({"ignore_events": ["a,b"], "keep_events": ["B"]})


@pytest.mark.parametrize("negative", ["-2", "−2", "(2)", "2-"])
def test_a_negative_quantity_is_a_return(read, negative):
    rows = f"user,sku,Qty\n1,a,2\n1,a,{negative}\n1,b,\n"
    assert read(rows).report.dropped == {"return": 1}
    assert read(rows, keep_events="return").report.events == 3


@pytest.mark.parametrize(
    ("column", "kept", "dropped", "reason"),
    [
        ("is_click", "1", "0", "not clicked"),
        ("clicked", "TRUE", "FALSE", "not clicked"),
        ("clk", "1", "0", "not clicked"),
        ("is_hate", "0", "1", "dislike"),
        ("status.name", "Refunded (partial)", "Cancelled - no stock", "cancelled order"),
        ("result", "return_visit", "payment_failed", "cancelled order"),
        ("Order Status", "partially_refunded", "Cancelled", "cancelled order"),
        ("status", "wc-completed", "wc-failed", "cancelled order"),
        ("Cancelled at", "", "2025-03-10 09:00", "cancelled order"),
        ("is_refunded", "false", "true", "cancelled order"),
        ("rating", "3", "2", "low rating"),
        ("Stars", "★★★½", "★½", "low rating"),
        ("rating", "4.0 out of 5 stars", "1/5", "low rating"),
    ],
)
def test_only_interest_is_interest_unless_a_flag_keeps_all(read, column, kept, dropped, reason):
    rows = f"user,sku,{column}\n1,a,{kept}\n1,b,{dropped}\n"
    log = read(rows)
    assert (log.item_ids.to_list(), log.report.dropped) == (["a"], {reason: 1})
    assert any("--keep-all" in message for message in log.report.warnings)
    assert read(rows, keep_all=True).report.events == 2


def test_a_shown_item_that_was_clicked_is_interest_unless_it_was_hated(read):
    log = read("user,sku,is_impression,is_click,is_hate\n1,a,1,1,0\n1,b,1,0,0\n1,c,1,1,1\n")
    assert log.item_ids.to_list() == ["a"]
    assert log.dislikes.drop("timestamp").rows() == [("1", "c", "dislike")]


def test_a_column_of_actions_wins_over_one_that_says_the_same_of_every_item(read):
    rows = "user,event,se_action,sku 1,page_view,, 1,struct,add-to-basket,a 1,struct,remove-item,b"
    log = read(rows.replace(" ", "\n"))
    assert (log.item_ids.to_list(), log.report.columns["type"]) == (["a"], "se_action")


def test_a_cancelled_order_takes_all_its_lines_but_a_return_only_its_own(read):
    rows = "user,order_id,sku,{}\n1,7,a,2025-03-10\n1,7,b,\n1,8,c,\n"
    assert read(rows.format("Cancelled at")).item_ids.to_list() == ["c"]
    assert read(rows.format("returned_at")).item_ids.to_list() == ["b", "c"]


def test_loans_are_meant_to_come_back(read):
    rows = (
        "member,book_id,status,return_date 1,a,returned,2025-03-10 1,b,returned,2025-03-11 2,a,out,"
    )
    assert read(rows.replace(" ", "\n")).report.events == 3


def test_a_later_purchase_or_like_undoes_a_dislike_or_a_low_rating(save):
    rows = (
        "user,sku,ts,event,rating 1,a,1,dislike, 1,a,2,purchase, 1,b,3,rate,1 1,b,4,rate,5"
        " 1,c,5,purchase, 1,c,6,rate,2 1,d,7,hide, 1,d,8,view, 2,a,1,dislike, 1,e,9,rate,1"
    )
    first = save(rows.replace(" ", "\n"))
    log = read_log(first)
    assert log.dislikes.drop("timestamp").rows() == [
        ("1", "c", "dislike"),
        ("1", "d", "hide"),
        ("1", "e", "dislike"),
        ("2", "a", "dislike"),
    ]
    assert (log.report.events, log.report.dropped) == (4, {"dislike": 3, "low rating": 3})
    later = save("user,sku,ts,event\n1,e,20,like\n", "later.csv")
    assert read_log([later, first]).dislikes["item_id"].to_list() == ["c", "d", "a"]


def test_a_bundle_keeps_its_logs_scale_and_weights_are_no_ratings(read):
    report = read("user,sku,rating\n1,a,9\n1,b,4\n").report
    stored = ReadOptions().with_findings(report).to_store(None)
    assert read("user,sku,rating\n1,a,5\n1,b,3\n", **stored).item_ids.to_list() == ["a"]
    weights = "user,sku,rating\n" + "".join(f"{n},a,{1 if n % 5 else 3}\n" for n in range(30))
    log = read(weights)
    assert (log.report.events, "--rating-scale" in str(log.report.warnings)) == (30, True)
    assert read(weights, rating_scale=(1, 5)).report.events == 6


SHOPS = "user,sku,Country,store\n1,a,France,3.0\n2,b,Spain,3.0\n3,c,France,4.0\n4,d,,4.0\n"


@pytest.mark.parametrize(
    ("where", "items"),
    [
        ("country = FRANCE", "ac"),
        (["Country=France", "Country=Spain"], "abc"),
        (["Country=France", "store=3"], "a"),
        ("Country!=France", "bd"),
        ("Country=", "d"),
        ({"store": 4, "sku": ["a", "c"]}, "c"),
        ("none", "abcd"),
    ],
)
def test_where_keeps_rows_by_value(read, where, items):
    log = read(SHOPS, where=where)
    assert ("".join(log.item_ids), log.report.dropped.get("where", 0)) == (items, 4 - len(items))


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("Country=Frnace", 'one of "France"'),
        ("land=DE", 'no column "land"'),
        ("France", "COLUMN=VALUE"),
    ],
)
def test_a_mistyped_where_names_the_choices(read, where, message):
    with pytest.raises(InputError, match=message):
        read(SHOPS, **dict(ReadOptions.from_flags({"where": where})))
