"""The rows of a page, and the pages of an endless list."""

import base64
import random
from collections import Counter

import polars as pl
import pytest

from feeds import Feed
from segue import Recommender
from segue.errors import RequestError
from segue.live.catalog import LiveCatalog
from segue.live.edits import ItemEdits, Kind
from segue.ranking.cursors import ItemHashes, Scroll, item_hash
from segue.ranking.request import MAX_CURSOR_LENGTH, Request
from segue.scorers.isdsrec import scorer as isdsrec

HISTORY = ["tent-plus", "camera-pro"]


def ids(answer):
    return [item.item_id for item in answer.items]


def scroll(ask, cursor=True, **fields):
    pages = []
    while cursor:
        pages.append(ask(cursor=cursor, **fields))
        cursor = pages[-1].cursor
    return pages


@pytest.fixture(scope="module")
def items(shop):
    return {row["item_id"]: row for row in pl.read_csv(shop.items).iter_rows(named=True)}


@pytest.fixture(scope="module")
def own_recommender(bundle):
    return Recommender.load(bundle)


def draw_row(rng, items, keys):
    """A row's fields, and the IDs that they allow."""
    names, row = [*items], {"k": rng.choice([3, 10, 17, 40])}
    row |= {"item_id": rng.choice(names)} if rng.random() < 0.15 else rng.choice(keys)._asdict()
    dearest, pinned = rng.choice([8, 30, 90]), rng.sample([*names, "gone"], 6)
    positions = [*rng.sample(range(1, 25), 4), *rng.sample(range(25, 300), 2)]
    choices = {
        "filter": {"price": {"lte": dearest}},
        "exclude": rng.sample(names, 30),
        "candidates": rng.sample([*names, *(f"new-{n}" for n in range(30))], 70),
        "max_per": {"category": rng.randint(1, 4)},
        "diversity": rng.random(),
        "boost": [{"column": "price"}, {"items": rng.sample(names, 9), "factor": 1e4}],
        "pin": [{"item_id": i, "position": n} for i, n in zip(pinned, positions, strict=True)],
        "explain": True,
    }
    row |= {name: value for name, value in choices.items() if rng.random() < 0.4}
    if "candidates" in row and rng.random() < 0.7:
        row["candidate_weight"] = rng.random()
    allowed = set(row.get("candidates", names)) - {*row.get("exclude", ()), row.get("item_id")}
    if "candidate_weight" not in row or "filter" in row:
        allowed &= {i for i in names if "filter" not in row or items[i]["price"] <= dearest}
    return row, allowed


def check_list(answer, row, allowed, items, shown=0):
    """`allowed` is what the list may have, and `shown` what its earlier pages had."""
    listed, scores = ids(answer), [item.score for item in answer.items]
    limit = row.get("max_per", {}).get("category", 1_000)
    assert set(listed) <= allowed
    assert scores == sorted(scores, reverse=True)
    taken, there = (
        Counter(items[i]["category"] for i in own if i in items) for own in (listed, allowed)
    )
    assert max(taken.values(), default=0) <= limit
    pins = {p["item_id"]: p["position"] - shown for p in row.get("pin", ())}
    pins = {item: place for item, place in pins.items() if item in allowed and place > 0}
    later = {item for item in pins if pins[item] > row["k"] and row.get("cursor")}
    if not (later and "max_per" in row):
        room = sum(min(n, limit) for n in there.values()) + len(allowed - items.keys())
        assert len(set(listed)) == len(listed) == min(row["k"], room)
    if len(listed) == row["k"] and len(allowed) >= row["k"] + len(later):
        assert later.isdisjoint(listed)
        for item, place in pins.items():
            is_over_quota = item not in listed and taken[items[item]["category"]] == limit
            assert place > row["k"] or is_over_quota or listed[place - 1] == item


@pytest.mark.parametrize("seed", range(60))
def test_any_mix_of_rows_and_cursors_has_no_repeat_no_gap_and_no_rule_broken(
    own_recommender, items, seed
):
    rng, recommender = random.Random(seed), own_recommender
    keys = [key for key in recommender.registry.model_keys if key.model != "epic" or seed < 6]
    history, cart, sold_out = (rng.sample([*items, "new-1", "new-2"], n) for n in (seed % 4, 1, 20))
    recommender.set_unavailable(sold_out)
    drawn = [draw_row(rng, items, keys) for _ in range(rng.randint(1, 4))]
    rows = [row | ({} if "item_id" in row else {"exclude_seen": False}) for row, _ in drawn]
    endless = rng.randrange(len(rows))
    rows[endless]["cursor"] = True
    gone = {*cart, *sold_out}
    answers = recommender.recommend_page(rows, history, cart=cart)
    for answer, row, (_, allowed) in zip(answers, rows, drawn, strict=True):
        check_list(answer, row, allowed - gone, items)
        gone |= set(ids(answer))

    answer, row, allowed = answers[endless], rows[endless], drawn[endless][1]
    ask, shown = recommender.similar if "item_id" in row else recommender.recommend, 0
    while answer.cursor:
        shown += len(answer.items)
        history = [*history, rng.choice(ids(answer))]
        row = row | {"cursor": answer.cursor, "k": rng.choice([7, 20, 50])}
        answer = ask(history=history, cart=cart, **row)
        check_list(answer, row, allowed - gone, items, shown)
        gone |= set(ids(answer))
    assert allowed <= gone


@pytest.mark.parametrize("seed", range(6))
def test_an_endless_list_has_each_item_once_while_counts_prices_and_stock_move(bundle, items, seed):
    rng, recommender = random.Random(seed), Recommender.load(bundle)
    feed, now = Feed(recommender.live), recommender.live.clock + 60
    fields = {"model": ["blend", "trending"][seed % 2], "exclude_seen": False, "k": 25}
    fields |= {"boost": [{"column": "price"}], "diversity": seed // 2 * 0.3}
    fields["pin"] = [{"item_id": "cups-pro", "position": 60}, {"item_id": "new", "position": 900}]
    kinds, cursor, shown = {"item_id": Kind.TEXT, "price": Kind.NUMBER}, True, []
    recommender.live.edit(ItemEdits(kinds, {"item_id": {"new": "new"}}))
    while cursor:
        others = sorted(items.keys() - {"cups-pro", *shown})
        sold_out = rng.sample(others, 9) if len(others) > 100 else []
        recommender.set_unavailable(sold_out)
        answer = recommender.recommend([*HISTORY, *shown[::9]], cursor=cursor, **fields)
        assert set(sold_out).isdisjoint(ids(answer))
        shown, cursor = shown + ids(answer), answer.cursor
        feed.crowd(rng.choice([*items]), 20, now := now + 60)
        recommender.live.edit(ItemEdits(kinds, {"price": {rng.choice([*items]): 5_000}}))
    assert len(shown) == len(set(shown))
    assert set(shown) >= items.keys()
    assert (shown[59], shown[-1]) == ("cups-pro", "new")


@pytest.mark.parametrize("model", ["isdsrec", "followers", "popular"])
def test_pages_and_rows_laid_end_to_end_are_the_one_long_list(recommender, model):
    fields = {"model": model, "boost": [{"column": "price"}]}
    whole = ids(recommender.recommend(HISTORY, 500, **fields))
    pages = scroll(recommender.recommend, history=HISTORY, k=23, **fields)
    assert [item for page in pages for item in ids(page)] == whole
    assert all(page.items for page in pages)
    rows = recommender.recommend_page([fields | {"k": k} for k in (4, 50, 9)], HISTORY)
    assert [item for row in rows for item in ids(row)] == whole[:63]


def test_diversity_remembers_the_earlier_pages(recommender):
    fields = {"history": HISTORY, "model": "isdsrec", "diversity": 0.6}
    first, second, *_ = scroll(
        recommender.recommend, k=5, candidates=recommender.catalog.ids[::6], **fields
    )
    whole = recommender.recommend(k=10, candidates=recommender.catalog.ids[::6], **fields)
    assert ids(first) + ids(second) == ids(whole)


def test_a_search_page_keeps_its_order_through_its_pages(recommender):
    results = [own for n, item in enumerate(recommender.catalog.ids[:20]) for own in (item, str(n))]
    pages = scroll(recommender.recommend, k=7, candidates=results, candidate_weight=1)
    assert [item for page in pages for item in ids(page)] == results


def test_the_network_runs_once_for_a_page(recommender, monkeypatch):
    network, rows_run = isdsrec.find(recommender.registry.of_bundle), []
    graph = network._graph

    def counting(items, *others):
        rows_run.append(len(others[-1]))
        return graph(items, *others)

    monkeypatch.setattr(network, "_graph", counting)
    rows = [{}, {"filter": {"colour": "red"}}, {"max_per": {"brand": 1}, "k": 30}]
    rows.append({"boost": [{"column": "price", "power": 9}]})
    recommender.recommend_page([row | {"model": "blend"} for row in rows], HISTORY)
    assert rows_run == [1]


@pytest.mark.parametrize(
    ("rows", "named"),
    [
        ([], "^rows: .* at least 1"),
        ([{}] * 21, "^rows: .* at most 20"),
        ([{"k": 500}, {"k": 500}, {}], "^rows: their k add up to over 1,000"),
        ([{}, {"history": []}], "^rows.1.history: unknown field"),
        ([{}, {"filter": {"size": 1}}], "^rows.1.filter: .* no column 'size'"),
        ([{"item_id": "tent-plus", "model": "blend"}], "^rows.0: .* takes no `model`"),
    ],
)
def test_a_bad_page_names_its_row(recommender, rows, named):
    with pytest.raises(RequestError, match=named):
        recommender.recommend_page(rows)


def test_a_cursor_serves_its_own_request_and_no_other(recommender):
    fields = {"history": HISTORY, "filter": {"price": {"gt": 1}, "colour": ["red", "blue"]}}
    cursor = recommender.recommend(cursor=True, **fields).cursor
    second = recommender.recommend(cursor=cursor, **fields)
    reordered = fields | {"filter": dict(reversed(fields["filter"].items())), "model": None}
    assert recommender.recommend(cursor=cursor, **reordered) == second
    for change in ({"k": 3}, {"history": ["camera-pro", "cups-pro"]}, {"cart": ["cups-pro"]}):
        assert recommender.recommend(cursor=cursor, **fields | change).items
    for change in ({"filter": None}, {"model": "popular"}, {"history": ["cups-pro"]}):
        with pytest.raises(RequestError, match=r"^cursor: .*is from a"):
            recommender.recommend(cursor=cursor, **fields | change)
    with pytest.raises(RequestError, match=r"^cursor: .*another request"):
        recommender.prepare(Request(cursor=cursor, **fields), "some-user")
    damaged = [cursor[:n] + "AB"[cursor[n] == "A"] + cursor[n + 1 :] for n in range(len(cursor))]
    for text in (*damaged, *(cursor[:n] for n in range(1, len(cursor))), f"{cursor}A"):
        with pytest.raises(RequestError, match=r"^cursor: is damaged"):
            recommender.recommend(cursor=text, **fields)


def test_a_cursor_ends_at_a_thousand_items_within_its_limit_and_shows_none_of_them():
    names = [f"item-{n}" for n in range(1_000)]
    cursor = Scroll.of(Request(history=names[:1], cursor=True), None).next_cursor(names[:999], ())
    assert len(cursor) <= MAX_CURSOR_LENGTH
    data = base64.urlsafe_b64decode(cursor + "==")
    assert not any(name.encode() in data or item_hash(name) in data for name in names)
    last = Scroll.of(Request(history=names[:1], cursor=cursor), None)
    assert (last.shown, last.room, last.next_cursor(names[999:], ())) == (999, 1, None)


def test_another_versions_catalog_finds_the_same_items_whether_they_are_its_own_or_new():
    catalog = LiveCatalog(pl.DataFrame({"item_id": [f"item-{n}" for n in range(5_000, 0, -1)]}))
    hashes, shown = ItemHashes(catalog), [f"item-{n}" for n in range(4_000, 5_003)]
    assert [catalog.ids[item] for item in hashes.find([*map(item_hash, shown)])] == shown[:-2]
    catalog.new.admit(["item-5002", "other"], None)
    found = {catalog.ids[item] for item in hashes.find([*map(item_hash, shown)])}
    assert found == set(shown) - {"item-5001"}
