"""Whose history each row is in."""

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segue.readers.events import read_log

T = 1744534800


def histories(log):
    """Each user's items as one word, such as {"7": "ab"}."""
    items = "".join(log.item_ids.gather(log.items))
    return {
        user: items[log.offsets[at] : log.offsets[at + 1]] for at, user in enumerate(log.user_ids)
    }


CASES = {
    "guests' orders": (
        "customer,invoice,sku 7,1,a ,2,b ,2,c ,7,d 7,4,e",
        {"7": "ae", "order:2": "bc", "order:7": "d"},
    ),
    "the user on an order's first line only": ("user,order_id,sku 7,1,a ,1,b", {"7": "ab"}),
    "an email, then the session, then the order": (
        "user_id,email,session_id,order_id,sku 7,x@s,s1,1,a ,x@s,s2,2,b ,y@s,s3,3,c"
        " ,,s4,4,d ,,,5,e",
        {"7": "ab", "y@s": "c", "s4": "d", "order:5": "e"},
    ),
    "a till, even one that a customer used": (
        "Name,Email,Device_ID,sku #1001,x@s,7,a #1002,,7,b #1003,,7,c",
        {"x@s": "a", "order:#1002": "b", "order:#1003": "c"},
    ),
    "a placeholder session": (
        "user,device_id,session_id,sku 7,d1,s1,a ,d2,-1,b ,d3,-1,c",
        {"7": "a", "d2": "b", "d3": "c"},
    ),
    "a visitor who logs in": (
        "user,anonymous_id,sku ,p,a 7,p,b ,q,c 7,r,d ,r,e",
        {"7": "abde", "q": "c"},
    ),
    "a device that two users share": (
        "user,device_id,sku 7,d,a 8,d,b ,d,c",
        {"7": "a", "8": "b", "d": "c"},
    ),
    "a shared device whose sessions tell": (
        "user,device_id,session_id,sku ,d,s1,a 7,d,s1,b 8,d,s2,c ,d,s3,d",
        {"7": "ab", "8": "c", "s3": "d"},
    ),
    "NA for many sessions": (
        "user,session_id,sku NA,s1,a NA,s2,b 7,s3,c",
        {"s1": "a", "s2": "b", "7": "c"},
    ),
    "0 for many emails": (
        "customer_id,email,sku 0,x@s,a 0,y@s,b 7,z@s,c",
        {"x@s": "a", "y@s": "b", "7": "c"},
    ),
    "NA like any user": (
        "user,session_id,sku NA,s1,a NA,s2,b 7,s3,c 7,s4,d",
        {"NA": "ab", "7": "cd"},
    ),
    "IDs that count from 0": (
        "user,session_id,sku 0,s1,a 0,s2,b 1,s3,c",
        {"0": "ab", "1": "c"},
    ),
    "a second user ID": ("user_id,client_id,sku ,c1,a 7,c1,b ,c2,c", {"7": "ab", "c2": "c"}),
    "a receipt's number on only some orders": (
        "Name,Email,Receipt_Number,sku #1001,,7,a #1001,,,b #1002,x@s,,c",
        {"order:#1001": "ab", "x@s": "c"},
    ),
    "the staff who took the orders": (
        "customer_id,user_id,order_id,ts,sku 1,9,1,1,a 1,9,2,2,b 2,9,3,3,c 3,9,4,4,d ,8,5,5,e"
        " 4,9,6,6,f 5,9,7,7,g ,8,8,8,h",
        {"1": "ab", "2": "c", "3": "d", "4": "f", "5": "g", "order:5": "e", "order:8": "h"},
    ),
    "a word for nobody": ("user,order_id,sku Guest,1,a 7,2,b", {"order:1": "a", "7": "b"}),
    "nothing but guests": ("user,order_id,sku ,1,a ,2,b", {"1": "a", "2": "b"}),
}


@pytest.mark.parametrize("name", CASES)
def test_rows_reach_the_right_history(read, name):
    rows, expected = CASES[name]
    assert histories(read(rows.replace(" ", "\n"))) == expected


def test_sessions_and_orders_are_guests_but_emails_and_visitors_are_not(read):
    log = read(CASES["an email, then the session, then the order"][0].replace(" ", "\n"))
    assert log.user_ids.filter(log.guests).to_list() == ["order:5", "s4"]
    known = log.without_guests()
    assert (histories(known), known.item_ids.to_list()) == ({"7": "ab", "y@s": "c"}, list("abc"))
    assert (log.report.guests, known.report.users, known.report.events) == (2, 2, 3)


@pytest.mark.parametrize(("orders_a_day", "is_person"), [(10, False), (1, True)])
def test_a_till_is_told_from_a_wholesaler_by_its_pace(read, orders_a_day, is_person):
    rows = [f"{100 + n},{n},a,{T}" for n in range(50)]
    rows += [f"999,{50 + n},a,{T + n * 86400 // orders_a_day}" for n in range(40)]
    log = read("\n".join(["customer,order_id,sku,ts", *rows]))
    assert ("999" in log.user_ids, log.report.events) == (is_person, 90)
    assert any('"999" (40 rows)' in message for message in log.report.warnings) != is_person


@pytest.mark.parametrize("orders", [5, 25])
def test_a_keen_customer_is_one_person(read, orders):
    rows = [f"17,a@s,{n},a,{T + 60 * n}" for n in range(orders)]
    rows += [f"{n},{n}@s,{n},b,{T}" for n in range(100, 103)]
    assert read("\n".join(["customer,email,order_id,sku,ts", *rows])).report.users == 4


def test_with_nothing_to_fall_back_on_a_placeholder_is_dropped_and_flags_overrule(read):
    rows = "user,sku\n" + "0,a\n" * 30 + "t,a\n" * 60 + "".join(f"{n},b\n" for n in range(10, 50))
    log = read(rows)
    assert log.report.dropped == {"no user": 30}
    assert '"t" has 60' in log.report.warnings[-1]
    assert read(rows, guest_ids="t").report.dropped == {"no user": 90}
    assert read(rows, guest_ids="none").report.dropped == {}


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 1), st.booleans()), min_size=1))
def test_strangers_are_never_merged_and_no_row_is_lost(visits):
    """Each row is a person, which of their two browsers they used, and whether they logged in."""
    rows = [
        (f"u{who}" if known else None, f"v{who}-{browser}", "abcd"[who])
        for who, browser, known in visits
    ]
    schema = dict.fromkeys(["user_id", "cookie_id", "sku"], pl.String)
    found = histories(read_log(pl.DataFrame(rows, schema, orient="row")))
    assert all(len(set(items)) == 1 for items in found.values())
    assert sum(map(len, found.values())) == len(rows)
    logged_in = {browser: user for user, browser, _ in rows if user}
    assert set(found) == {logged_in.get(browser, browser) for _, browser, _ in rows}
