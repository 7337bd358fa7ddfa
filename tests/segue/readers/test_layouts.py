"""One log in the layouts of shops, analytics tools and film diaries gives the same events."""

import csv
import io
import json
import random
from datetime import UTC, datetime

import polars as pl
import pytest

from segue.errors import InputError
from segue.readers.events import read_log, read_log_and_items
from segue.readers.options import ReadOptions

T = 1709251200  # 2024-03-01
ORDERS = [
    (number, user, T + number * 86400, items)
    for number, (user, items) in enumerate(
        [(1, [11, 12]), (2, [11]), (3, [12, 13]), (1, [13]), (2, [12, 14]), (3, [11])]
    )
]
LINES = [(n, user, at, item) for n, user, at, items in ORDERS for item in items]
EVENTS = sorted((str(user), str(item), at) for _, user, at, item in LINES)
UPLOADED = T + 40 * 86400


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def as_json(records):
    return json.dumps(records, indent=1)


def as_lines(records):
    return "\n".join(map(json.dumps, records))


def as_csv(records):
    writer = csv.DictWriter(text := io.StringIO(), list({k: 0 for row in records for k in row}))
    writer.writeheader()
    writer.writerows(
        {k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in row.items()}
        for row in records
    )
    return text.getvalue()


def as_parquet(records):
    pl.DataFrame(records, infer_schema_length=None).write_parquet(file := io.BytesIO())
    return file.getvalue()


def shop_api(n, user, at, items):
    lines = [
        {"id": 900 + 10 * n + k, "product_id": item, "variant_id": item * 7, "sku": f"S{item}"}
        | {"title": f"Mug {item}", "tax_lines": [{"title": "VAT", "rate": 0.2}], "quantity": 1}
        for k, item in enumerate(items)
    ]
    return {
        "id": 500 + n,
        "name": f"#{1001 + n}",
        "app_id": 580111,
        "user_id": 77 if n == 2 else None,
        "created_at": iso(at),
        "updated_at": iso(UPLOADED),
        "cancelled_at": None,
        "financial_status": "partially_refunded" if n == 1 else "paid",
        "customer": {"id": user, "created_at": iso(T - user * 10**6), "state": "enabled"},
        "fulfillments": [{"status": "success", "line_items": lines[:1]}],
        "line_items": lines,
    }


def lines_with_item_id(n, user, at, items):
    lines = [{"item_id": 10 * n + k, "product_id": item} for k, item in enumerate(items)]
    return {"entity_id": n, "customer_id": user, "created_at": iso(at), "items": lines}


def graph_api(n, user, at, items):
    edges = [
        {"node": {"id": f"L{n}{item}", "product": {"id": item}, "variant": {"id": item * 7}}}
        for item in items
    ]
    return {"createdAt": iso(at), "customer": {"id": user}, "lineItems": {"edges": edges}}


def visits(n, user, at, items):
    order = {"type": "ecommerceOrder", "items": len(items), "timestamp": at}
    order["itemDetails"] = [{"itemSKU": item, "itemName": f"Mug {item}"} for item in items]
    return {"visitorId": user, "serverTimestamp": at + 99, "actionDetails": [order]}


def shapes_that_vary(n, user, at, items):
    products = [{"product_id": item} for item in items]
    products = products if len(items) > 1 else products[0] if n < 5 else items[0]
    return {"userId": user, "sentAt": iso(UPLOADED + n), "originalTimestamp": iso(at)} | {
        "properties": {"products": products}
    }


def taken_by_staff(n, user, at, items):
    return shop_api(n, user, at, items) | {"user_id": 77}


BY_ORDER = [shop_api, taken_by_staff, lines_with_item_id, graph_api, visits, shapes_that_vary]
BY_LINE = {
    "a customer ID for each order": lambda n, user, at, item: (
        {"order_id": n, "order_item_id": item % 2 + 1, "product_id": item}
        | {"customer_id": f"c{n}", "customer_unique_id": user, "order_purchase_timestamp": iso(at)}
    ),
    "parameters as pairs": lambda n, user, at, item: {
        "event_timestamp": at * 10**6,
        "user_pseudo_id": user,
        "event_params": [{"key": "item_id", "value": {"string_value": None, "int_value": item}}],
    },
    "four times": lambda n, user, at, item: (
        {"server_upload_time": iso(UPLOADED + n), "user_creation_time": iso(T - user)}
        | {"client_event_time": iso(at - 10**6), "event_time": iso(at), "user_id": user}
        | {"event_type": "Viewed", "event_properties": {"Product ID": item}}
    ),
    "an app's ID beside the item's": lambda n, user, at, item: (
        {"app_id": "web", "collector_tstamp": iso(at + 9), "derived_tstamp": iso(at)}
        | {"domain_userid": user, "event": "transaction_item", "ti_sku": item}
    ),
    "local time beside UTC": lambda n, user, at, item: (
        {"customer_id": user, "sku": item, "date_created": iso(at + 7200)[:19]}
        | {"date_created_gmt": iso(at)[:19]}
    ),
    "everything in properties": lambda n, user, at, item: {
        "event": "Purchase",
        "properties": {"time": at, "distinct_id": user, "$insert_id": n, "item_id": item},
    },
    "a diary of films": lambda n, user, at, item: (
        {"Username": user, "Date": iso(UPLOADED + n * 86400)[:10], "Name": item, "Year": 1999}
        | {
            "Letterboxd URI": f"https://example.test/{n}{item}",
            "Rating": 4.5,
            "Watched Date": iso(at)[:10],
        }
    ),
    "ratings beside averages": lambda n, user, at, item: (
        {"User": user, "Const": item, "Your Rating": 7 + n % 3, "Date Rated": iso(at)[:10]}
        | {"Title": f"Film {item}", "Title Type": "Movie", "IMDb Rating": 2.1}
        | {"Release Date": "1999-01-20"}
    ),
    "the user's own status and last item": lambda n, user, at, item: (
        {"user_id": user, "event_time": iso(at), "event_properties": {"viewed_item_id": item}}
        | {"user_properties": {"status": "cancelled", "last_item_id": 11 + n % 3}}
    ),
    "the item's own average": lambda n, user, at, item: (
        {"user": user, "sku": item, "ts": at, "rating": item / 7}
    ),
    "a sign-up beside the event's time": lambda n, user, at, item: (
        {
            "member": user,
            "click_article_id": item,
            "date": iso(T - user * 10**7),
            "added_at": iso(at),
        }
    ),
}
LAYOUTS = {write.__name__: [write(*order) for order in ORDERS] for write in BY_ORDER}
LAYOUTS |= {name: [write(*line) for line in LINES] for name, write in BY_LINE.items()}


@pytest.mark.parametrize("write", [as_json, as_lines, as_csv])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_real_layouts_need_no_flag(read, events_of, layout, write):
    log = read(write(LAYOUTS[layout]))
    assert (sorted(events_of(log)), log.report.dropped) == (EVENTS, {})


@pytest.mark.parametrize("layout", ["shop_api", "graph_api", "visits"])
def test_nested_parquet_reads_as_json_does(read, events_of, layout):
    assert sorted(events_of(read(as_parquet(LAYOUTS[layout])))) == EVENTS


@pytest.mark.parametrize(
    "wrap",
    [
        lambda records: {"took": 1, "hits": {"total": {"value": 9}, "hits": records}},
        lambda records: {"data": {"events": {"edges": [{"node": row} for row in records]}}},
        lambda records: {f"-N{at}": row for at, row in enumerate(records)},
    ],
    ids=["deep", "GraphQL", "keyed by ID"],
)
def test_records_are_found_inside_a_reply(read, events_of, wrap):
    log = read(
        as_json(wrap([{"user": user, "sku": item, "ts": at} for _, user, at, item in LINES]))
    )
    assert (sorted(events_of(log)), log.report.columns["item"]) == (EVENTS, "sku")


@pytest.mark.parametrize("write", [as_lines, as_csv])
def test_a_stream_mixes_events_on_items_with_others(read, events_of, write):
    records = []
    for n, user, at, item in LINES:
        who = {"distinct_id": user, "timestamp": iso(at)}
        named = {"product_id": item, "name": f"Mug {item}", "title": "Shop"}
        records += [
            who | {"event": None, "properties": {"plan": "free"}},
            who | {"event": "$autocapture", "properties": {"$event_type": "click"}},
            who | {"event": "Product Viewed", "properties": named},
            who | {"event": "Product Removed", "properties": named | {"product_id": n}},
        ]
    log = read(write(records))
    assert sorted(events_of(log)) == EVENTS
    assert log.report.dropped == {"ignored event type": 9, "event without items": 18}
    assert log.titles.frame.row(0) == ("11", "Mug 11")


def test_a_second_list_of_items_is_pointed_out_and_can_be_chosen(read):
    record = as_lines([{"user": 1, "views": [{"sku": "a"}], "orders": [{"sku": "b"}]}] * 2)
    assert any('"orders" is read only where' in text for text in read(record).report.warnings)
    assert read(record, item_column="orders.sku").item_ids.to_list() == ["b"]


def test_pythons_nan_is_no_value_and_a_huge_number_is_no_id(read):
    assert read(as_lines([{"user": 1, "sku": "a", "rating": float("nan")}] * 2)).report.events == 2
    with pytest.raises(InputError, match="rounded"):
        read(as_lines([{"user": 1, "sku": 10**25 + 1}] * 2))


def random_layout(rng):
    """The log under random names and nesting, among decoys. Also whether it has a twin item ID."""
    user = rng.choice(["user_id", "Customer ID", "userId", "customer.id", "member_id"])
    item = rng.choice(["product_id", "SKU", "itemId", "product.id", "viewed_article_id"])
    time = rng.choice(["timestamp", "Order Date", "occurred_at", "createdAt", "originalTimestamp"])
    kind = rng.choice(["event", "name", "what", "type", "status"])
    basket, spell = rng.choice([None, "line_items", "items", "products"]), rng.choice([iso, int])
    decoys = {name for name in ("id", "count", "upload", "sign-up", "twin") if rng.random() < 0.4}
    upload, count = rng.choice(["sentAt", "received_at"]), rng.choice(["articles", "item_count"])
    line_id = rng.choice(["id", "line_item_id", "order_item_id"])

    def record(fields):
        pairs = [(*name.partition(".")[::2], value) for name, value in fields.items()]
        return {name: {inner: value} if inner else value for name, inner, value in pairs}

    records = []
    for n, who, at, items in [*ORDERS, (6, 2, T + 99, [13])]:
        head = {user: who, time: spell(at), kind: ["view", "purchase"][n % 2]}
        head |= {kind: "impression"} if n == 6 else {}
        head |= {count: len(items)} if "count" in decoys else {}
        head |= {upload: spell(UPLOADED + n)} if "upload" in decoys else {}
        head |= {"signup_date": spell(T - who * 10**6)} if "sign-up" in decoys else {}
        lines = [
            record({item: one})
            | ({line_id: 100 * n + one} if "id" in decoys else {})
            | ({"stock_code": f"S{one}"} if "twin" in decoys and not basket else {})
            for one in items
        ]
        if basket:
            records.append(record(head) | {basket: lines[0] if len(lines) == 1 and n else lines})
        else:
            records += [record(head) | line for line in lines]
    order = rng.sample(list(records[0]), len(records[0]))
    records = [{name: row[name] for name in order} for row in rng.sample(records, len(records))]
    return records, "twin" in decoys and not basket


@pytest.mark.parametrize("seed", range(40))
def test_any_layout_gives_the_same_events_or_names_the_two_columns(read, events_of, seed):
    rng = random.Random(seed)
    records, has_twin = random_layout(rng)
    content = rng.choice([as_json, as_lines, as_csv])(records)
    try:
        log = read(content)
    except InputError as error:
        assert has_twin
        assert all(part in str(error) for part in ('"stock_code"', '"S1', "--item-column"))  # noqa: PT017
        return
    # Twins name the same items, so either gives the same events.
    events = [(user, item.removeprefix("S"), at) for user, item, at in events_of(log)]
    assert (sorted(events), log.report.dropped) == (EVENTS, {"ignored event type": 1})
    assert log.report.rows == len(EVENTS) + 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (lambda n, item: {"line_item_id": 100 * n + item}, '"line_item_id" holds "11", "12"'),
        (lambda n, item: {"items": 1 + n % 2}, '"items" holds "1", "2"'),
        (lambda n, item: {"item_id": 100 * n + item, "title": item}, '"item_id" and "title"'),
        (lambda n, item: {"app_id": "web", "se_label": item}, '"app_id" holds "web"'),
        (
            lambda n, item: {"item 1 sku": item, "item 2 sku": item + 1 if n == 1 else ""},
            "one item of",
        ),
        (lambda n, item: {"sku": "S" * (item == 14), "item name": item}, '"sku" and "item name"'),
    ],
)
def test_a_column_whose_values_are_no_items_is_refused(read, fields, message):
    rows = as_csv([{"user": user, "ts": at} | fields(n, item) for n, user, at, item in LINES])
    with pytest.raises(InputError, match=f"{message}.*--item-column"):
        read(rows)


def test_orders_in_which_no_item_recurs_are_refused(read):
    rows = as_csv([{"user": n % 7, "order_id": n // 2, "item_id": n} for n in range(60)])
    with pytest.raises(InputError, match=r'"item_id" holds "0".*occurs twice.*--item-column'):
        read(rows)
    assert read(rows, item_column="item_id").report.events == 60


def test_the_item_file_settles_the_item_column_and_the_bundle_remembers(save):
    orders = save(as_json(LAYOUTS["shop_api"]))
    variants = [{"sku": f"S{item}", "price": "9.50"} for item in (11, 12, 13, 14)]
    products = [{"id": 1, "title": "Mug", "variants": variants}]
    log, items = read_log_and_items(orders, save(as_json({"products": products}), "items.json"))
    assert (
        log.item_ids.to_list() == items.frame["item_id"].to_list() == ["S11", "S12", "S13", "S14"]
    )
    assert (items.frame["title"].to_list(), items.warnings) == (["Mug"] * 4, ())
    stored = ReadOptions.model_validate(ReadOptions().with_findings(log.report).to_store(None))
    assert read_log(orders, stored).item_ids.equals(log.item_ids)


def test_a_field_that_first_appears_late_is_read(read, monkeypatch):
    monkeypatch.setattr("segue.readers.formats.records.BATCH", 50)
    records = [{"user": n, "product": "a"} for n in range(120)]
    records += [{"user": 1, "product": [{"id": "b"}, "c"], "event": "dislike"}]
    log = read(as_lines(records))
    assert (log.report.events, log.dislikes["item_id"].to_list()) == (120, ["b", "c"])


def test_an_item_is_found_among_hundreds_of_properties(read):
    records = [{"user": 1, "properties": {f"p{k}": 1 for k in range(300)}}] * 2
    assert (
        read(
            as_lines([*records, {"user": 1, "properties": {"sku": "a"}}]), max_broken_percent=70
        ).item_ids[0]
        == "a"
    )


@pytest.mark.parametrize("closing", ['Pizza 12"', '"Pot, red"', "Pot"])
def test_a_stray_quote_swallows_no_row(read, closing):
    titles = ["Mug", '"Big mug', "Mug", "Mug", closing, '"Two, or\nthree, lines, of\nprose, here"']
    rows = "".join(f"u,i{n},{T + n},{title}\n" for n, title in enumerate(titles))
    log = read(f"user,sku,ts,title\n{rows}")
    assert (log.report.rows, log.report.events) == (6, 6)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-8"])
def test_a_byte_order_mark_names_the_encoding(read, encoding):
    text = "\ufeff" * (encoding != "utf-16") + "user\tsku\r\n1\tcafé\r\n"
    assert read(text.encode(encoding)).item_ids.to_list() == ["café"]
    assert read(text.encode(encoding), encoding="cp1252").item_ids.to_list() == ["café"]
