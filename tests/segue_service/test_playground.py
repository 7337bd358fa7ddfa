"""The playground in Chromium. One server holds each app under a prefix of its own.

Any console error fails a test.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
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
KEY, DAY, NOW = "page-key", 86_400, 1_750_000_000
SLOTS = '[slots.home]\nk = 3\nmodel = "followers"\n'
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
    return mount("/shop/recs", bundle, slots=slots)


def publish(bundle, out, frame, **changes):
    """The bundle's models with another catalog, as the live version of `out`."""
    source = Bundle(bundle).peek()
    with publishing(out) as publisher:
        draft = publisher.draft()
        ignore = shutil.ignore_patterns(MANIFEST)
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
    with open_page(permissions=["clipboard-read", "clipboard-write"]) as page:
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
    }
    tab.set_viewport_size({"width": 1400, "height": 900})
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
    expect(page.locator("#outputs")).to_have_attribute("aria-busy", "false")


def link(url, *ids, **state):
    """A link to the page with these items in the history, a day apart."""
    events = [{"id": id, "amount": len(ids) - n, "unit": "days"} for n, id in enumerate(ids)]
    return f"{url}#{quote(json.dumps({'now': NOW, 'history': events} | state))}"


def visit(page, url, *ids, **state):
    page.goto(link(url, *ids, **state))
    settle(page)


def unlock(page, key=KEY):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def add_rule(page, column, value, kind="Keep only", test=None):
    page.get_by_label("Kind of rule").select_option(label=kind)
    page.get_by_label("Column").select_option(column)
    if test:
        page.get_by_label("Test", exact=True).select_option(label=test)
    if kind == "Boost":
        page.get_by_label("Times as likely").fill("1000000")
    page.get_by_label("Value").fill(value)
    chips = page.locator("#rules li").count()
    page.keyboard.press("Enter")
    expect(page.locator("#rules li")).to_have_count(chips + 1)
    settle(page)


def shown(page, name=None):
    card = page.get_by_role("article", name=name) if name else page.locator("#chosen")
    return card.locator(".title").all_text_contents()


def history(page):
    return page.locator("#history .title")


def request_shown(page):
    return json.loads(page.locator("#snippet").text_content().split("-d '")[1][:-1])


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
    expect(page.locator("#chosen li").first).to_contain_text(f"{best.attributes['price']:.2f}")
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
        assert contrast(page, ".quiet, .title, .tag, a") >= 4.5

    expect(page.locator("#found .title")).to_have_count(10)
    page.get_by_role("button", name="Show more").click()
    expect(page.locator("#found .title")).to_have_count(30)
    page.get_by_label("Search the catalog").fill("no such thing")
    expect(page.locator("#search-note")).to_have_text("No item has these words.")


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


def test_every_model_answers_and_a_new_item_ages_no_other(page, url, recommender, title):
    visit(page, url)
    page.get_by_label("Search the catalog").fill("Plus Tent")
    expect(page.locator("#found .title")).to_have_text([title[TENT]])
    page.locator("#found .item").click()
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
    assert ages(page)[0] == (TENT, 0)


def test_a_cart_a_time_a_slot_a_boost_and_a_pin_work_and_outlive_a_reload(page, url, recommender):
    visit(page, url, HELMET)
    page.get_by_label("The list is for").fill("7")
    page.keyboard.press("Enter")
    expect(page.locator("#results-heading")).to_have_text("For the next visit")
    page.get_by_label("Slot", exact=True).select_option("home")
    page.locator("#found").get_by_role("button", name="Cart:").first.click()
    expect(page.locator("#results-heading")).to_have_text("The rest of the basket")
    page.locator("#found").get_by_role("button", name="Pin:").nth(1).click()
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
        expect(page.locator(".moves")).to_contain_text(f"“{pinned['title']}” is pinned at 2")
        expect(page.locator(".moves")).to_contain_text("was boosted")
        expect(page.locator("#cart .title")).to_have_text([in_cart["title"]])
        page.reload()
        settle(page)
    page.locator("#found").get_by_role("button", name="Pin:").first.click()
    expect(page.locator(".moves")).to_contain_text(f"The pin of “{in_cart['title']}” was dropped")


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
    cheap = [{"column": "price", "test": "lte", "value": 40}]
    visit(page, url, TENT, HELMET, filters=cheap, modes={"isdsrec": "clean"})
    for model in ("isdsrec", "epic", "blend", "followers"):
        page.get_by_label("Model", exact=True).select_option(model)
        settle(page)
        reply = recommender.recommend(**request_shown(page), explain=True)
        assert (reply.model, shown(page)) == (model, [title[i.item_id] for i in reply.items])
        events = reply.explanation.get("history", [])
        entry = reply.explanation.get("items", [{}])[0]
        cause = entry.get("because") or max(events, key=lambda event: event["attention"])
        sentence = page.locator("#why .sentence")
        expect(sentence).to_contain_text(f"“{shown(page)[0]}” is offered")
        expect(sentence).to_contain_text(f"because of “{title[cause['item_id']]}”")
        cells = page.locator(".attention td:nth-child(2)").all_text_contents()
        assert [float(text[:-1]) / 100 for text in cells] == pytest.approx(
            [event["attention"] for event in events], abs=0.006
        )
        expect(page.get_by_text("Attention is an event’s share")).to_have_count(1 if events else 0)


def test_filters_suggest_values_forgive_case_and_narrow_every_model(page, url, recommender):
    catalog = recommender.catalog.frame
    visit(page, url, TENT)
    page.get_by_label("Column").select_option("brand")
    expect(page.locator("#rule-values option")).to_have_text(sorted(set(catalog["brand"])))
    add_rule(page, "price", "20", test="at most")
    add_rule(page, "category", "coffee")
    fit = catalog.filter(pl.col("price") <= 20, category="Coffee")["title"]
    for name in ("ISDSRec", "EPIC", "blend"):
        assert len(shown(page, name)) == min(8, len(fit)) > 0
        assert set(shown(page, name)) <= set(fit)

    add_rule(page, "brand", "nobody")
    expect(page.locator("#rule-note")).to_contain_text("Values of brand:")
    expect(page.get_by_role("article", name="EPIC")).to_contain_text("No item passes")
    page.get_by_label("Remove rule: brand is nobody").click()
    settle(page)
    assert len(shown(page, "EPIC")) == min(8, len(fit))


def test_a_phone_shows_results_first_with_whole_names_and_nothing_jumps(page, url):
    page.set_viewport_size({"width": 340, "height": 700})
    visit(page, url, TENT, HELMET)
    expect(page.locator("#chosen li").first).to_be_in_viewport(ratio=1)
    is_cut = "all => all.some(e => e.scrollHeight > e.clientHeight + 1)"
    for view in ("Results", "Request", "Catalog"):
        page.get_by_role("navigation").get_by_role("button", name=view).click()
        assert page.evaluate("document.documentElement.scrollWidth") == 340
        assert not page.locator(".title").evaluate_all(is_cut)

    item = page.locator("#found .item").nth(3)
    before = item.bounding_box()
    item.click()
    settle(page)
    expect(page.get_by_role("button", name="Request (3)")).to_be_in_viewport()
    assert item.bounding_box() == before
    assert before["height"] >= 44


def test_a_failed_request_clears_the_old_lists_and_reasons(page, url, errors):
    visit(page, url, TENT)
    expect(page.locator("#why .sentence")).to_be_visible()
    held = []
    page.route("**/recommend", lambda route: held.append(route))
    page.get_by_label("Items of the history").select_option("allow")
    expect(page.locator("#results-note")).to_have_text("Asking the models…")
    eventually(lambda: page.wait_for_timeout(10) or held)[0].abort()
    expect(page.get_by_role("alert")).to_contain_text("The service did not answer")
    expect(page.locator("#why *, article")).to_have_count(0)
    assert "ERR_FAILED" in errors.pop()


def test_a_damaged_link_says_so_and_another_can_be_pasted_over_it(page, url, title):
    visit(page, url, cart="not a list")
    expect(page.get_by_role("alert")).to_contain_text("This link is damaged")
    page.goto(link(url, "gone", TENT))
    expect(history(page)).to_have_text(["gone", title[TENT]])
    expect(page.locator("#chosen")).to_contain_text("catalog lacks them: gone")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_wrong_or_revoked_key_is_asked_for_again_and_nothing_is_lost(page, mount, bundle, errors):
    page.goto(link(mount("/keyed", bundle, api_key=[KEY]), TENT))
    unlock(page, "another")
    expect(page.get_by_role("alert")).to_have_text("That key was not accepted.")
    unlock(page)
    expect(page.get_by_role("article", name="popular")).to_be_visible()
    settle(page)

    mount("/keyed", bundle, api_key=["next-key"])
    page.locator("#chosen .item").first.click()
    expect(page.get_by_role("alert")).to_have_text("That key was not accepted.")
    expect(page.get_by_label("API key")).to_be_focused()
    unlock(page, "next-key")
    expect(page.locator("#chosen li")).to_have_count(8)
    expect(history(page)).to_have_count(2)
    assert "-key" not in page.url
    assert ["401" in errors.pop() for _ in range(2)] == [True, True]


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
    page.get_by_label("Items of the history").select_option("exclude")
    settle(page)
    expect(page.locator("#live")).to_contain_text(version)
    expect(history(page)).to_have_text([TENT])
    expect(page.locator("#rule-form")).to_be_hidden()
    assert shown(page) == [i.item_id for i in recommender.recommend(**request_shown(page)).items]


def test_another_kind_of_catalog_shows_pictures_and_keeps_markup_as_text(page, odd, recommender):
    page.goto(link(odd, ODD_ID, model="isdsrec"))
    unlock(page)
    expect(history(page)).to_have_text([MARKUP])
    expect(page.locator("#why .sentence")).to_contain_text(MARKUP)
    page.get_by_label("Search the catalog").fill("<img")
    expect(page.locator("#found li")).to_have_count(1)
    expect(page.locator("#found img")).to_have_js_property("naturalWidth", 7)
    expect(page.locator("body img:not([src$='/picture']), body script")).to_have_count(0)

    add_rule(page, "genres", "CAMPING")
    add_rule(page, "classic", "true")
    fit = recommender.catalog.frame.filter(pl.col("price") > 100, category="Camping")["item_id"]
    assert set() < set(shown(page)) <= {*fit, MARKUP}


def test_a_copied_request_runs_as_it_is_and_holds_no_key(page, odd):
    page.goto(link(odd, ODD_ID, cart=[TENT], at={"amount": 2, "unit": "days"}, seen="exclude"))
    unlock(page)
    expect(page.locator("#chosen li")).to_have_count(8)
    settle(page)
    environment = os.environ | {"SEGUE_API_KEY": KEY, "no_proxy": "127.0.0.1"}
    for language, runner in [("curl", "bash"), ("Python", sys.executable)]:
        page.get_by_label("Language").select_option(language)
        page.get_by_role("button", name="Copy").click()
        expect(page.locator("#copy-note")).to_have_text("Copied.")
        copied = page.evaluate("navigator.clipboard.readText()")
        assert KEY not in copied
        output = subprocess.check_output([runner, "-c", copied], env=environment, text=True)
        places = [output.index(item_id) for item_id in shown(page)]
        assert places == sorted(places)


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
    eventually(lambda: page.wait_for_timeout(10) or len(errors) == 2)
    assert ["403" in errors.pop() for _ in range(2)] == [True, True]


def test_the_playground_can_be_turned_off(bundle, tmp_path):
    with in_process(bundle, no_playground=True, state_dir=tmp_path) as app:
        paths = ("/", "/playground/main.js", "/docs")
        assert [app.http.get(path).status_code for path in paths] == [404, 404, 200]


def test_only_the_playground_s_own_files_are_served(url):
    assert httpx.get(f"{url}playground/..%2Fapp.py", trust_env=False).status_code == 404
