"""The console in Chromium. One server holds each app under a prefix of its own.

Any console error fails a test.
"""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from types import SimpleNamespace
from urllib.parse import quote

import httpx
import polars as pl
import pytest
import uvicorn
from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse
from playwright.sync_api import expect

from browsers import contrast, open_page
from segue.bundle.opening import MANIFEST, Bundle
from segue.bundle.publishing import publishing
from segue.client import Client
from segue_service import create_app
from servers import eventually, in_process

MARKUP = "<img src=x onerror=\"document.title='run'\"><script>alert(1)</script>"
ODD_ID = 'it\'s "$(echo run)" `echo run` \\ \n 🎁'
PICTURE = '<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7"/>'
KEY, ADMIN_KEY, DAY, NOW = "page-key", "admin-key", 86_400, 1_750_000_000
SLOTS = """
[slots.home]
k = 3
model = "followers"

[slots.top]
model = "popular"
pin = [{ item_id = "lantern-pro", position = 1 }]
"""
PHONE = {"width": 340, "height": 700}
TENT, HELMET, BAG = "tent-plus", "helmet-pro", "sleeping-bag-basic"


@pytest.fixture(scope="module")
def host():
    app = FastAPI()
    app.get("/picture")(lambda: Response(PICTURE, media_type="image/svg+xml"))
    app.get("/shop-page")(lambda: HTMLResponse('<link rel="icon" href="data:,">'))
    running = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as thread:
        thread.submit(running.run, [listener])
        yield SimpleNamespace(app=app, url=f"http://127.0.0.1:{listener.getsockname()[1]}")
        running.should_exit = True


@pytest.fixture(scope="module")
def mount(host, tmp_path_factory):
    """Serves a bundle under a prefix, in place of any that was there. Gives its address."""

    def serve(prefix, bundle, **flags):
        state = tmp_path_factory.mktemp("state")
        host.app.mount(prefix, create_app(bundle, state_dir=state, deadline_ms=60_000, **flags))
        host.app.routes.insert(0, host.app.routes.pop())
        return f"{host.url}{prefix}/"

    return serve


@pytest.fixture(scope="module")
def url(mount, bundle, tmp_path_factory):
    (slots := tmp_path_factory.mktemp("slots") / "slots.toml").write_text(SLOTS)
    return mount("/shop/recs", bundle, slots=slots, admin_key=[ADMIN_KEY])


def as_admin(url):
    """Sends calls as an operator's program would."""

    def send(method, path, body=None):
        headers = {"X-API-Key": ADMIN_KEY}
        options = {"json": body, "headers": headers, "trust_env": False, "timeout": 60}
        return httpx.request(method, url + path, **options).raise_for_status().json()

    return send


def publish(bundle, out, frame, **changes):
    """The bundle's models with another catalog, as the live version of `out`."""
    source = Bundle(bundle).peek()
    with publishing(out) as publisher:
        draft = publisher.draft()
        ignore = shutil.ignore_patterns(MANIFEST, "counts.npz")
        shutil.copytree(source.path, draft.path, ignore=ignore, dirs_exist_ok=True)
        draft.save_catalog(frame)
        manifest = source.manifest.model_copy(update={"version": draft.path.name} | changes)
        publisher.promote(publisher.commit(draft, manifest).manifest.version)
    return manifest.version


@pytest.fixture(scope="module")
def odd(mount, host, bundle, recommender, tmp_path_factory):
    """A keyed app, with pictures, lists, flags, gaps, no price, and markup and shell syntax."""
    is_first = pl.int_range(pl.len()) == 0
    frame = recommender.catalog.frame.select(
        item_id=pl.when(is_first).then(pl.lit(ODD_ID)).otherwise("item_id"),
        name=pl.when(is_first).then(pl.lit(MARKUP)),
        genres=pl.concat_list("category", "colour"),
        classic=pl.col("price") > 100,
        image_url=pl.when(is_first).then(pl.lit(f"{host.url}/picture")).otherwise(pl.lit("none")),
    )
    out = tmp_path_factory.mktemp("odd")
    publish(bundle, out, frame, title_column="name")
    return mount("/odd", out, api_key=[KEY])


@pytest.fixture(scope="module")
def tab():
    with open_page(permissions=["clipboard-read", "clipboard-write"], timezone_id="UTC") as page:
        yield page


@pytest.fixture
def errors():
    found = []
    yield found
    assert found == []


@pytest.fixture
def page(tab, errors):
    listeners = {
        "console": lambda line: line.type == "error" and errors.append(line.text),
        "pageerror": lambda error: errors.append(error),
        "dialog": lambda dialog: dialog.accept(),
    }
    tab.set_viewport_size({"width": 1400, "height": 900})
    tab.emulate_media(color_scheme="light")
    for event in listeners.items():
        tab.on(*event)
    yield tab
    tab.goto("about:blank")
    tab.unroute_all()
    for event in listeners.items():
        tab.remove_listener(*event)


@pytest.fixture(scope="module")
def title(recommender):
    return dict(recommender.catalog.frame.select("item_id", "title").iter_rows())


def settle(page):
    expect(page.locator("main:visible [aria-busy]")).to_have_attribute("aria-busy", "false")


def pane(page, name):
    page.get_by_role("navigation", name="Views").get_by_role("button", name=name).click()


def field(page, name):
    """Of the page that is open: Try and Slots have the same controls."""
    return page.locator("main:visible").get_by_label(name, exact=True)


def found(page):
    return page.locator("main:visible .found")


def refusals(page, errors, *statuses):
    """The browser logs each call that the service refused."""
    eventually(lambda: page.wait_for_timeout(10) or len(errors) >= len(statuses))
    assert [int(re.search(r"status of (\d+)", line)[1]) for line in errors] == list(statuses)
    errors.clear()


def assert_fits_a_phone_and_can_be_read(page):
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert contrast(page, ":is(.quiet, .title, .tag, a, ins, del, h2, th):visible") >= 4.5


def link(url, *ids, **state):
    """A link to the page with these items in the history, a day apart."""
    events = [{"id": id, "amount": len(ids) - n, "unit": "days"} for n, id in enumerate(ids)]
    return f"{url}#{quote(json.dumps({'now': NOW, 'history': events} | state))}"


def visit(page, url, *ids, **state):
    page.goto(link(url, *ids, **state))
    settle(page)


def unlock(page, key=KEY):
    page.get_by_label("Key", exact=True).fill(key)
    page.keyboard.press("Enter")


def add_rule(page, column, value, kind="Keep only", test=None):
    field(page, "Kind of rule").select_option(label=kind)
    field(page, "Column").select_option(column)
    if test:
        field(page, "Test").select_option(label=test)
    if kind == "Boost":
        field(page, "Times as likely").fill("1000000")
    field(page, {"Weigh by": "Power", "Limit for each": "Most items"}.get(kind, "Value")).fill(
        value
    )
    rules = field(page, "Rules in force").locator("li")
    before = rules.count()
    page.keyboard.press("Enter")
    expect(rules).to_have_count(before + 1)
    settle(page)


def shown(page, name=None):
    card = page.locator(f"article[aria-label={name}]") if name else page.locator("#chosen")
    return card.locator(".items .title").all_text_contents()


def history(page):
    return page.locator("#history .title")


def request_shown(page):
    return json.loads(shlex.split(page.locator("#snippet").text_content())[-1])


def ages(page):
    return [(e["item_id"], (NOW - e["timestamp"]) / DAY) for e in request_shown(page)["history"]]


def titles(recommender, **request):
    reply = recommender.recommend(**{"k": 8, "include": ["title"]} | request)
    return [item.attributes["title"] for item in reply.items]


def test_it_opens_on_popular_items_with_prices_and_asks_no_other_host(page, url, recommender):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    response = page.goto(url)
    settle(page)
    assert shown(page, "popular") == titles(recommender)
    best = recommender.recommend(include=["price"]).items[0]
    expect(page.locator("#chosen .items li").first).to_contain_text(
        f"{best.attributes['price']:.2f}"
    )
    expect(page.locator("#chosen")).to_contain_text("Recent best-sellers")
    expect(page.locator("#live")).to_contain_text(recommender.manifest.version)
    figure = f"{recommender.manifest.validation['blend']['ndcg@10']:.3f}"
    expect(page.get_by_role("row", name=re.compile(r"^blend \d"))).to_contain_text(figure)
    expect(page.locator("#history-note")).to_contain_text("Empty")
    expect(page.locator("#snippet")).to_contain_text(f"{url}recommend")
    assert {address.startswith(url) for address in asked} == {True}
    assert "default-src 'none'; script-src 'self';" in response.headers["content-security-policy"]
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        assert contrast(page, ":is(.quiet, .title, .tag, a):visible") >= 4.5

    expect(found(page).locator(".title")).to_have_count(10)
    page.get_by_role("button", name="Show more").click()
    expect(found(page).locator(".title")).to_have_count(30)
    field(page, "Search the catalog").fill("no such thing")
    expect(page.locator("#try-catalog")).to_contain_text("No item has these words.")


def test_the_api_docs_work_under_a_prefix_with_no_other_host(page, url):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(url.rstrip("/"))
    settle(page)
    page.get_by_role("link", name="API docs").click()
    page.locator(".opblock-summary-path", has_text="/healthz").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"ok"')
    assert f"{url}healthz" in asked
    assert [other for other in asked if not other.startswith((url[:-1], "data:"))] == []


def test_every_model_answers_and_clicked_items_have_an_order(page, url, recommender, title):
    visit(page, url)
    field(page, "Search the catalog").fill("Plus Tent")
    expect(found(page).locator(".title")).to_have_text([title[TENT]])
    found(page).locator(".item").click()
    settle(page)
    events = request_shown(page)["history"]
    for name in ("ISDSRec", "EPIC", "blend", "followers", "together"):
        assert shown(page, name) == titles(recommender, history=events, model=name.lower())
    expect(page.get_by_role("article", name="EPIC")).to_contain_text(re.compile(r"Took [\d.]+ ms"))

    page.get_by_label("Mode: EPIC").select_option("backbone")
    settle(page)
    assert shown(page, "EPIC") == titles(recommender, history=events, mode="backbone")

    best = shown(page, "ISDSRec")[0]
    page.get_by_role("article", name="ISDSRec").locator(".item").first.click()
    expect(history(page)).to_have_text([title[TENT], best])
    (first, minute), (second, now) = ages(page)
    assert (first, minute * DAY, now) == (TENT, pytest.approx(60), 0)
    page.get_by_label(f"Later: {title[TENT]}").click()
    expect(history(page)).to_have_text([best, title[TENT]])
    assert ages(page) == [(second, minute), (TENT, 0)]

    page.get_by_label(f"Age: {best}").fill("5000")
    page.keyboard.press("Enter")
    expect(page.locator("#snippet")).to_contain_text(str(NOW - 5000 * 60))


def test_a_cart_a_time_a_slot_a_boost_and_a_pin_work_and_outlive_a_reload(page, url, recommender):
    visit(page, url, HELMET)
    field(page, "Time from now").fill("7")
    page.keyboard.press("Enter")
    expect(page.locator("#results-heading")).to_have_text("For the next visit")
    field(page, "Slot").select_option("home")
    found(page).get_by_role("button", name="Cart:").first.click()
    expect(page.locator("#results-heading")).to_have_text("The rest of the basket")
    found(page).get_by_role("button", name="Pin:").nth(1).click()
    page.get_by_label("Position:").fill("2")
    add_rule(page, "category", "Coffee", "Boost")

    in_cart, pinned = recommender.search("", 2)
    request = {
        "history": [{"item_id": HELMET, "timestamp": NOW - DAY}],
        "at": NOW + 7 * DAY,
        "cart": [in_cart["item_id"]],
        "pin": [{"item_id": pinned["item_id"], "position": 2}],
        "boost": [{"filter": {"category": {"in": ["Coffee"]}}, "factor": 1e6}],
    }
    expected = titles(recommender, **request, k=3, model="followers")
    for _ in range(2):
        assert request_shown(page) == request | {"slot": "home", "include": ["title"]}
        assert shown(page) == expected
        expect(page.locator("#chosen .moves")).to_contain_text(
            f"“{pinned['title']}” is pinned at 2"
        )
        expect(page.locator("#chosen .moves")).to_contain_text("was boosted")
        expect(page.locator("#cart .title")).to_have_text([in_cart["title"]])
        page.reload()
        settle(page)
    found(page).get_by_role("button", name="Pin:").first.click()
    expect(page.locator("#chosen .warning")).to_contain_text(
        f'"{in_cart["item_id"]}" at position 1'
    )


def test_two_pins_never_share_a_position(page, url, title):
    visit(page, url, slot="top", rules={"pin": [{"item_id": TENT, "position": 2}]})
    field(page, "Search the catalog").fill(HELMET)
    found(page).get_by_label(f"Pin: {title[HELMET]}").click()
    position = page.get_by_label(f"Position: “{title[HELMET]}”")
    expect(position).to_have_value("3")
    position.fill("2")
    page.keyboard.press("Enter")
    expect(page.locator("#try-rules")).to_contain_text(f"“{title[TENT]}” held 2, and moves to 3.")
    expect(page.locator("#chosen .title").nth(2)).to_have_text(title[TENT])
    assert shown(page)[:2] == [title["lantern-pro"], title[HELMET]]
    expect(position).to_be_focused()


def test_a_popular_slot_hides_no_other_list_and_a_sold_out_item_keeps_its_title(page, url, title):
    admin = as_admin(url)
    admin("PUT", "items/availability", {"unavailable": [TENT]})
    try:
        visit(page, url, TENT, slot="top")
    finally:
        admin("PUT", "items/availability", {"available": [TENT]})
    expect(history(page)).to_have_text([title[TENT]])
    expect(page.locator("#chosen .sentence")).to_contain_text("The history plays no part")
    assert len(shown(page, "ISDSRec")) == 10


def test_diversity_further_pages_and_a_page_of_rows_are_the_service_s(
    page, url, recommender, title
):
    visit(page, url, TENT)
    plain = shown(page)
    field(page, "Diversity").press("End")
    field(page, "Endless, in pages").check()
    expect(page.locator("#snippet")).to_contain_text('"diversity":1,"cursor":true')
    settle(page)
    request = request_shown(page)
    first = recommender.recommend(**request)
    second = recommender.recommend(**request | {"cursor": first.cursor})
    expected = [title[item.item_id] for item in first.items + second.items]
    page.get_by_role("button", name="Next page").press("Enter")
    expect(page.locator("#chosen .items .title")).to_have_text(expected)
    assert expected[:8] != plain

    for row in ("Slot home", "followers", f"Similar to “{title[TENT]}”"):
        field(page, "Kind of row").select_option(label=row)
        page.get_by_role("button", name="Add row").click()
    rows = [{"slot": "home"}, {"model": "followers", "k": 4}, {"item_id": TENT, "k": 4}]
    reply = as_admin(url)("POST", "recommend/page", {"history": request["history"], "rows": rows})
    expected = [title[item["item_id"]] for row in reply["rows"] for item in row["items"]]
    expect(page.locator("#rows .title")).to_have_text(expected)
    assert len(set(expected)) == 11
    page.get_by_label("Remove row: 1.").click()
    expect(page.locator("#rows h3")).to_contain_text(["1. followers", "2. Similar"])


def test_a_click_that_ends_an_edit_acts_on_what_was_clicked(page, url, title):
    visit(page, url, TENT, HELMET, BAG)
    page.get_by_label(f"Age: {title[BAG]}").fill("9")
    page.get_by_label(f"Remove: {title[HELMET]}").click(delay=200)
    expect(history(page)).to_have_text([title[BAG], title[TENT]])
    settle(page)

    best = shown(page)[0]
    page.get_by_label(f"Age: {title[TENT]}").fill("20")
    page.locator("#chosen .item").first.click(delay=400)
    expect(history(page)).to_have_text([title[TENT], title[BAG], best])
    assert [age for _, age in ages(page)] == [20, 9, 0]


def test_the_keyboard_edits_a_history_and_focus_stays_somewhere_harmless(page, url, title):
    visit(page, url, TENT, HELMET)
    page.get_by_label(f"Earlier: {title[HELMET]}").press("Enter")
    expect(history(page)).to_have_text([title[HELMET], title[TENT]])
    expect(page.get_by_label(f"Earlier: {title[HELMET]}")).to_be_focused()

    page.get_by_label(f"Age: {title[TENT]}").fill("5")
    page.keyboard.press("Tab")
    expect(history(page)).to_have_text([title[TENT], title[HELMET]])
    expect(page.get_by_label(f"Unit: {title[TENT]}")).to_be_focused()
    assert ages(page) == [(TENT, 5), (HELMET, 2)]

    page.get_by_label(f"Remove: {title[TENT]}").press("Enter")
    expect(page.get_by_role("region", name="History")).to_be_focused()
    page.keyboard.press("Enter")
    settle(page)
    assert ages(page) == [(HELMET, 2)]
    page.get_by_role("button", name="Make one up").press("Enter")
    expect(history(page)).to_have_count(5)
    page.get_by_role("button", name="Clear").press("Enter")
    expect(history(page)).to_have_count(0)


def test_reasons_open_with_a_sentence_about_the_list_shown(page, url, recommender, title):
    cheap = {"filter": {"price": {"lte": 40}}}
    visit(page, url, TENT, HELMET, rules=cheap, modes={"isdsrec": "clean"})
    for model in ("isdsrec", "epic", "blend", "followers"):
        field(page, "Model").select_option(model)
        settle(page)
        reply = recommender.recommend(**request_shown(page), explain=True)
        assert (reply.model, shown(page)) == (model, [title[i.item_id] for i in reply.items])
        events = reply.explanation.get("history", [])
        entry = reply.explanation.get("items", [{}])[0]
        cause = entry.get("because") or max(events, key=lambda event: event["attention"])
        sentence = page.locator("#chosen .sentence")
        expect(sentence).to_contain_text(f"“{shown(page)[0]}” is offered")
        expect(sentence).to_contain_text(f"because of “{title[cause['item_id']]}”")
        cells = page.locator("#chosen .attention td:nth-child(2)").all_text_contents()
        assert [float(text[:-1]) / 100 for text in cells] == pytest.approx(
            [event["attention"] for event in events], abs=0.006
        )
    times = cause.get("times", 1)
    expect(sentence).to_contain_text(f"at least {f'{times} times' if times > 1 else 'once'}.")

    add_rule(page, "category", "Pets", "Boost")
    expect(sentence).to_contain_text("because of a boost of 1,000,000×, which lifted it from")


def test_filters_suggest_values_forgive_case_and_narrow_every_model(page, url, recommender):
    catalog = recommender.catalog.frame
    visit(page, url, TENT)
    field(page, "Column").select_option("brand")
    expect(page.locator("#try-rules datalist option")).to_have_text(sorted(set(catalog["brand"])))
    add_rule(page, "price", "20", test="is at most")
    add_rule(page, "category", "coffee")
    fit = catalog.filter(pl.col("price") <= 20, category="Coffee")["title"]
    for name in ("ISDSRec", "EPIC", "blend"):
        assert len(shown(page, name)) == min(8, len(fit)) > 0
        assert set(shown(page, name)) <= set(fit)

    add_rule(page, "brand", "nobody")
    expect(page.locator("#chosen .warning")).to_contain_text("no item matches")
    expect(page.get_by_role("article", name="EPIC")).to_contain_text("No item passes")
    page.get_by_label("Remove rule: Only where brand is nobody").click()
    settle(page)
    assert len(shown(page, "EPIC")) == min(8, len(fit))


def test_a_phone_shows_results_first_with_whole_names_and_nothing_jumps(page, url):
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    visit(page, url, TENT, HELMET)
    expect(page.locator("#chosen .items li").first).to_be_in_viewport(ratio=1)
    for model in ("blend", "EPIC"):
        why = page.get_by_role("article", name=model).locator(".why")
        why.locator("summary").first.evaluate("e => e.scrollIntoView({block: 'center'})")
        assert why.bounding_box()["height"] >= 44
        why.click()
        expect(why.locator(".sentence")).to_be_in_viewport(ratio=1)
    is_cut = "all => all.some(e => e.scrollHeight > e.clientHeight + 1)"
    for view in ("Results", "Request", "Catalog"):
        pane(page, view)
        assert_fits_a_phone_and_can_be_read(page)
        assert not page.locator(".title").evaluate_all(is_cut)

    item = found(page).locator(".item").nth(3)
    before = item.bounding_box()
    item.click()
    settle(page)
    expect(page.get_by_role("button", name="Request (3)")).to_be_in_viewport()
    assert item.bounding_box() == before
    assert before["height"] >= 44


def test_a_failed_request_clears_the_old_lists_and_reasons(page, url, errors):
    visit(page, url, TENT)
    expect(page.locator("#chosen .sentence")).to_be_visible()
    held = []
    page.route("**/recommend", lambda route: held.append(route))
    field(page, "Items of the history").select_option("Allowed")
    expect(page.locator("#results-note")).to_have_text("Asking the models…")
    eventually(lambda: page.wait_for_timeout(10) or held)[0].abort()
    expect(page.get_by_role("alert")).to_contain_text("The service did not answer")
    expect(page.locator("article")).to_have_count(0)
    assert "ERR_FAILED" in errors.pop()


def test_a_damaged_link_says_so_and_another_can_be_pasted_over_it(page, url, title):
    visit(page, url, cart="not a list")
    expect(page.get_by_role("alert")).to_contain_text("This link is damaged")
    page.goto(link(url, "gone", TENT))
    expect(history(page)).to_have_text(["gone", title[TENT]])
    expect(page.locator("#chosen")).to_contain_text("catalog lacks them: gone")
    expect(page.get_by_role("alert")).to_be_hidden()

    cheap = {"column": "price", "test": "lte", "value": 40}
    as_in_0_2 = {"filters": [cheap], "pins": [{"id": BAG, "position": 2}], "model": "epic"}
    page.goto(link(url, **as_in_0_2))
    expect(field(page, "Rules in force").locator(".grow")).to_have_text(
        ["Only where price is at most 40", f"Pin “{title[BAG]}” at 2"]
    )
    expect(field(page, "Model")).to_have_value("epic")


def test_a_wrong_or_revoked_key_is_asked_for_again_and_nothing_is_lost(page, mount, bundle, errors):
    page.goto(link(mount("/keyed", bundle, api_key=[KEY]), TENT))
    unlock(page, "another")
    expect(page.get_by_role("alert")).to_have_text("That key was not accepted.")
    unlock(page)
    expect(page.get_by_role("article", name="popular")).to_be_visible()
    settle(page)

    mount("/keyed", bundle, api_key=["next-key"])
    page.locator("#chosen .item").first.click()
    expect(page.get_by_label("Key", exact=True)).to_be_focused()
    unlock(page, "next-key")
    expect(page.locator("#chosen .items li")).to_have_count(8)
    expect(history(page)).to_have_count(2)
    assert "-key" not in page.url
    refusals(page, errors, 401, 401)


def test_a_new_version_with_other_columns_takes_over_an_open_page(
    page, mount, bundle, recommender, title, tmp_path
):
    publish(bundle, tmp_path, recommender.catalog.frame)
    url = mount("/swapped", tmp_path)
    visit(page, url, TENT)
    expect(history(page)).to_have_text([title[TENT]])

    version = publish(
        bundle, tmp_path, recommender.catalog.frame.select("item_id"), title_column=None
    )
    eventually(lambda: httpx.get(f"{url}model", trust_env=False).json()["version"] == version)
    field(page, "Items of the history").select_option("Left out")
    settle(page)
    expect(page.locator("#live")).to_contain_text(version)
    expect(history(page)).to_have_text([TENT])
    expect(page.locator("#try .rule-form")).to_be_hidden()
    assert shown(page) == [i.item_id for i in recommender.recommend(**request_shown(page)).items]


def test_another_kind_of_catalog_shows_pictures_and_keeps_markup_as_text(page, odd, recommender):
    page.goto(link(odd, ODD_ID, rules={"model": "isdsrec"}))
    unlock(page)
    expect(history(page)).to_have_text([MARKUP])
    expect(page.locator("#chosen .sentence")).to_contain_text(MARKUP)
    field(page, "Search the catalog").fill("<img")
    expect(found(page).locator("li")).to_have_count(1)
    expect(found(page).locator("img")).to_have_js_property("naturalWidth", 7)
    expect(page.locator("body img:not([src$='/picture']), body script")).to_have_count(0)

    add_rule(page, "genres", "CAMPING")
    add_rule(page, "classic", "true")
    fit = recommender.catalog.frame.filter(pl.col("price") > 100, category="Camping")["item_id"]
    assert set() < set(shown(page)) <= {*fit, MARKUP}


def test_a_copied_request_runs_as_it_is_and_holds_no_key(page, odd):
    more = {"rules": {"exclude_seen": True}, "rows": [{"k": 2}, {"model": "popular", "k": 2}]}
    page.goto(link(odd, ODD_ID, cart=[TENT], at={"amount": 2, "unit": "days"}, **more))
    unlock(page)
    expect(page.locator("#chosen .items li")).to_have_count(8)
    settle(page)
    environment = os.environ | {"SEGUE_API_KEY": KEY, "no_proxy": "127.0.0.1"}
    lists = {"list": "#chosen", "page": "#rows"}
    runners = {"curl": "bash", "Python": sys.executable}
    for (subject, place), (language, runner) in product(lists.items(), runners.items()):
        page.get_by_label("Request to show").select_option(subject)
        page.get_by_label("Language").select_option(language)
        page.get_by_role("button", name="Copy").click()
        expect(page.locator("#copy-note")).to_have_text("Copied.")
        copied = page.evaluate("navigator.clipboard.readText()")
        assert KEY not in copied
        output = subprocess.check_output([runner, "-c", copied], env=environment, text=True)
        ids = page.locator(f"{place} .items .title").all_text_contents()
        places = [output.index(item_id) for item_id in ids]
        assert places == sorted(places)


def open_slot(page, url, name):
    page.goto(f"{url}?page=slots&slot={quote(name)}")
    expect(page.get_by_role("heading", name="needs the admin key")).to_be_visible()
    unlock(page, ADMIN_KEY)
    settle(page)


def side(page, name):
    return page.get_by_role("region", name=name, exact=True).locator(".title")


def served(url, slot, title):
    reply = as_admin(url)("POST", "recommend", {"slot": slot})
    return [title[item["item_id"]] for item in reply["items"]]


def tab_to(page, target, key="Tab"):
    """Moves there as a keyboard does, which fails if it can't."""
    for _ in range(100):
        if target.evaluate("e => e === document.activeElement"):
            return
        page.keyboard.press(key)
    pytest.fail(f"{key} never reached {target}")


def test_a_slot_is_edited_beside_its_old_list_then_saved_undone_and_restored(
    page, url, recommender, title, errors
):
    as_admin(url)("PUT", "slots/sale", {"k": 5})
    before, status = served(url, "sale", title), page.locator("#slot-status")
    open_slot(page, url, "sale")
    page.locator("#after").get_by_label(f"Hide: {before[0]}").click()
    add_rule(page, "price", "100", test="is at most")
    add_rule(page, "price", "1", "Weigh by")
    add_rule(page, "category", "2", "Limit for each")
    field(page, "Search the catalog").fill(BAG)
    found(page).get_by_label(f"Pin: {title[BAG]}").click()
    page.get_by_label("Dates: Pin").click()
    field(page, "Until").fill("2099-01-01T00:00")
    page.keyboard.press("Enter")
    expect(field(page, "Rules in force")).to_contain_text("until 1 Jan 2099")
    expect(status).to_contain_text("5 unsaved changes")
    settle(page)
    slot = {
        "k": 5,
        "exclude": [recommender.recommend().items[0].item_id],
        "filter": {"price": {"lte": 100}},
        "boost": [{"column": "price", "power": 1}],
        "max_per": {"category": 2},
        "pin": [{"item_id": BAG, "position": 1, "until": "2099-01-01T00:00:00.000Z"}],
    }
    after = titles(recommender, **slot)
    expect(side(page, "Before")).to_have_text(before)
    expect(side(page, "After")).to_have_text(after)
    expect(page.locator("#before li").first).to_contain_text("dropped")
    expect(page.locator("#after li").first).to_contain_text("pinned")

    page.get_by_role("link", name="Try").click()
    page.go_back()
    page.get_by_role("button", name="Discard").click()
    expect(side(page, "After")).to_have_text(before)
    page.get_by_role("button", name="Undo").click()
    expect(side(page, "After")).to_have_text(after)
    assert served(url, "sale", title) == before

    page.get_by_role("button", name="Save", exact=True).click()
    expect(status).to_contain_text("Saved as revision 2")
    assert as_admin(url)("GET", "slots/sale") == slot | {"revision": 2}
    assert served(url, "sale", title) == after
    page.get_by_role("button", name="Undo the save").click()
    expect(status).to_contain_text("Undone, as revision 3")
    assert served(url, "sale", title) == before
    expect(page.locator("#revisions li").first).to_contain_text("− Only where price is at most 100")

    page.get_by_label("Restore: Revision 2").click()
    expect(side(page, "After")).to_have_text(after)
    page.get_by_role("button", name="Save", exact=True).click()
    expect(status).to_contain_text("Saved as revision 4")
    assert served(url, "sale", title) == after
    page.get_by_role("button", name="Delete the slot").click()
    expect(status).to_have_text("Deleted.")
    assert "sale" not in as_admin(url)("GET", "model")["slots"]
    refusals(page, errors, 403)


def test_the_keyboard_alone_makes_a_slot_and_merges_it_with_one_saved_first(
    page, url, title, errors
):
    def use(target, *keys, by="Tab"):
        tab_to(page, target, by)
        for key in keys:
            page.keyboard.press(key) if key == "Enter" else page.keyboard.type(key)

    visit(page, url)
    use(page.get_by_role("link", name="Slots"), "Enter")
    expect(page.get_by_label("Key", exact=True)).to_be_focused()
    unlock(page, "not-the-admin-key")
    expect(page.get_by_role("alert")).to_have_text("That key was not accepted.")
    unlock(page, ADMIN_KEY)
    settle(page)
    use(field(page, "A new slot’s name"), "spring/sale", "Enter")
    expect(page.locator("#slot-source")).to_have_text("Not saved yet.")
    use(field(page, "Search the catalog"), TENT)
    expect(found(page).locator("li")).to_have_count(1)
    use(found(page).get_by_label("Pin:"), "Enter")

    as_admin(url)("PUT", "slots/spring%2Fsale", {"k": 2})
    save = page.get_by_role("button", name="Save", exact=True)
    use(save, "Enter", by="Shift+Tab")
    conflict = page.locator("#conflict")
    expect(conflict).to_be_focused()
    expect(conflict).to_contain_text(re.compile("Someone else saved “spring/sale” first.*Length 2"))
    assert len(served(url, "spring/sale", title)) == 2
    use(page.get_by_role("button", name="Add my changes to theirs"), "Enter")
    expect(page.locator("#slot-status")).to_contain_text("1 unsaved change.")
    expect(save).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#slot-status")).to_contain_text("Saved as revision 2")
    stored = as_admin(url)("GET", "slots/spring%2Fsale")
    assert stored == {"k": 2, "pin": [{"item_id": TENT, "position": 1}], "revision": 2}

    for name, sign in [("Now", "Trending"), ("Experiments", "No experiments")]:
        use(
            page.get_by_role("link", name=name), "Enter", by="Shift+Tab" if name == "Now" else "Tab"
        )
        expect(page.get_by_role("region", name=sign)).to_be_visible()
    refusals(page, errors, 403, 403, 409)


def test_a_phone_in_the_dark_overrides_the_file_s_slot_and_is_told_of_a_mistake(
    page, url, title, errors
):
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    before = served(url, "top", title)
    open_slot(page, url, "top")
    pane(page, "Rules")
    page.get_by_text("The whole slot as JSON").click()
    field(page, "The slot as JSON").fill('{"pin": [{"item_id": "tnet", "position": 1}]}')
    page.get_by_role("button", name="Apply").click()
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.get_by_role("alert")).to_contain_text(re.compile("Not saved.*tnet"))
    page.get_by_role("button", name="Undo").click()
    assert_fits_a_phone_and_can_be_read(page)

    pane(page, "Preview")
    page.locator("#after").get_by_label(f"Hide: {before[0]}").click()
    expect(page.locator("#before li").first).to_contain_text("dropped")
    left, right = (side(page, name).first.bounding_box() for name in ("Before", "After"))
    assert left["y"] == right["y"]
    assert left["x"] + left["width"] <= right["x"]
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.locator("#revisions")).to_contain_text("Revision 1")
    assert before[0] not in served(url, "top", title)
    assert_fits_a_phone_and_can_be_read(page)
    page.get_by_role("button", name="Go back to the file’s slot").click()
    expect(page.locator("#slot-source")).to_contain_text("From the slots file")
    assert served(url, "top", title) == before
    refusals(page, errors, 403, 422)


def test_a_trend_a_new_item_and_an_experiment_show_and_users_text_stays_text(
    page, mount, bundle, recommender, tmp_path
):
    reading = recommender.manifest.reading | {"context_columns": ["country"]}
    publish(bundle, tmp_path, recommender.catalog.frame, reading=reading)
    url = mount("/watched", tmp_path, api_key=[KEY], admin_key=[ADMIN_KEY], journal=True)
    admin, name, country = as_admin(url), "a/b:c onerror", "<img src=x>"
    admin("PUT", "items", {"items": [{"item_id": ODD_ID, "title": MARKUP, "brand": MARKUP}]})
    arms = {"old": {"share": 0.5, "model": "popular"}, "new": {"share": 0.5}}
    slot = {"pin": [{"item_id": ODD_ID, "position": 1}], "exclude": [country]}
    path = f"slots/{quote(name, safe='')}"
    admin("PUT", path, slot | {"experiment": {"name": name, "arms": arms}})

    def is_text():
        expect(page.locator("body :is(img, script)")).to_have_count(0)
        assert_fits_a_phone_and_can_be_read(page)

    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    page.goto(f"{url}?page=now")
    unlock(page, ADMIN_KEY)
    expect(page.get_by_role("region", name="Shown most")).to_contain_text("No list has been shown")

    users = [f"user-{n}" for n in range(120)]
    requests = [{"user_id": user, "slot": name} for user in users]
    replies = admin("POST", "recommend/batch", {"requests": requests})["results"]
    clickers = [user for user, own in zip(users, replies, strict=True) if own["arm"] == "new"]
    click = {"item_id": ODD_ID, "event_type": "click", "context": {"country": country}}
    admin("POST", "events", {"events": [click | {"user_id": user} for user in clickers]})
    for region in ("Trending", "Shown most", "New items"):
        expect(side(page, region).first).to_have_text(MARKUP)
    expect(page.get_by_role("region", name="Lists shown")).to_contain_text("120")
    expect(page.get_by_role("region", name="The feed’s lag")).to_contain_text("seconds")
    is_text()

    page.get_by_role("link", name="Experiments").click()
    experiment = page.get_by_role("region", name=name)
    expect(experiment).to_contain_text("new wins on clicks per user")
    expect(experiment.get_by_role("row", name="new winner")).to_contain_text(str(len(clickers)))
    expect(experiment.get_by_role("row", name="old has lost")).to_be_visible()
    is_text()

    experiment.get_by_role("link").click()
    field(page, "Arm").select_option("old")
    expect(side(page, "After").first).to_have_text(MARKUP)
    expect(page.locator("#revisions")).to_contain_text(f"+ Pin “{MARKUP}” at 1")
    is_text()

    page.get_by_role("link", name="Try").click()
    pane(page, "Request")
    expect(page.locator("#context option")).to_have_text([country])
    field(page, "country").fill(MARKUP[:60])
    page.keyboard.press("Enter")
    expect(page.locator("#context-note")).to_contain_text(
        f"No event so far has country “{MARKUP[:9]}"
    )
    field(page, "country").fill(country)
    add_rule(page, "brand", MARKUP)
    assert request_shown(page)["context"] == {"country": country}
    assert shown(page, "trending") == [MARKUP]
    is_text()
    assert admin("GET", "now")["lists"] == 120  # The console's own lists are not counted.


def test_a_page_of_another_origin_can_use_a_token_and_not_the_key(
    page, mount, bundle, host, errors
):
    call = """async ([url, credential, user_id]) => {
      const headers = {Authorization: `Bearer ${credential}`, "Content-Type": "application/json"};
      return (await fetch(url, {method: "POST", headers, body: JSON.stringify({user_id})})).status;
    }"""
    shop, key = host.url.replace("127.0.0.1", "localhost"), KEY * 4
    address = mount("/tokens", bundle, api_key=key, cors_origin=shop) + "recommend"
    with Client(key=key) as back_end:
        token = back_end.token("ann")
    page.goto(f"{shop}/shop-page")
    tries = [(token, "ann"), (token, "bob"), (key, "ann")]
    assert [page.evaluate(call, [address, *each]) for each in tries] == [200, 403, 403]
    refusals(page, errors, 403, 403)


def test_the_console_can_be_turned_off(bundle, tmp_path):
    with in_process(bundle, no_playground=True, state_dir=tmp_path) as app:
        paths = ("/", "/console/main.js", "/console/columns", "/docs")
        assert [app.http.get(path).status_code for path in paths] == [404, 404, 404, 200]


def test_only_the_console_s_own_files_are_served(url):
    assert httpx.get(f"{url}console/..%2Fapp.py", trust_env=False).status_code == 404
