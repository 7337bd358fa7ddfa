"""The report, from the lists of made-up systems whose outcome is known."""

import re
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from playwright.sync_api import expect

from browsers import contrast, open_page
from segue.bundle.manifest import Epoch
from segue.data.visits import Question
from segue.readers.events import read_log
from segue.search.query import Ranked
from segue_training.evaluation.command import remarks
from segue_training.evaluation.held_out import ask
from segue_training.evaluation.report import write_report
from segue_training.evaluation.results import evaluate

MARKUP = "<script>alert(1)</script>"


def right_items_at(position, *questions):
    """A system that is right, from this position on, only for these questions."""

    def rank(cases):
        for answers in cases.answers:
            wrong = np.setdiff1d(np.arange(60), answers)
            found = answers if cases.question in questions else []
            yield Ranked(np.insert(wrong, position - 1, found), None)

    return lambda cases: list(rank(cases))


@pytest.fixture(scope="module")
def judged(recommender, shop):
    """Evaluates some systems on so many cases of each question."""
    log = read_log(shop.log)
    everything = np.ones(len(log.items), np.bool_)

    def judge(systems, cases, questions=tuple(Question)):
        held = ask(log, recommender.manifest, recommender.catalog, everything, everything, cases)
        held = replace(held, kind="test", questions={q: held.questions[q] for q in questions})
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(recommender.registry, "question_defaults", {})
            patch.setattr(recommender.registry, "default_model", "blend")
            found = evaluate(recommender, held, systems, lambda *_: None)
        for own in found["questions"].values():
            own["remarks"] = remarks(own, slot=None)
        return found | {"exclude_seen": False}

    return judge


@pytest.fixture(scope="module")
def evaluation(judged):
    """The blend wins the next visit, loses the basket and ties the next event."""
    visit, basket, event = Question.NEXT_VISIT, Question.BASKET, Question.NEXT_EVENT
    systems = {
        "blend": right_items_at(1, visit, event),
        "blend:counts": right_items_at(5, visit, event),
        "isdsrec:one_pass": right_items_at(1),
        "repeats": right_items_at(3, visit),
        "together": right_items_at(1, basket, event),
        "compared": right_items_at(9, visit),
    }
    return judged(systems, 200)


@pytest.fixture(scope="module")
def tab():
    with open_page(java_script_enabled=False) as page:
        yield page


@pytest.fixture
def report(tab, evaluation, recommender, tmp_path):
    """Opens the report, of another evaluation or with changes to the manifest."""

    def show(shown=evaluation, **changes):
        path = tmp_path / "report.html"
        write_report(path, shown, recommender.manifest.model_copy(update=changes))
        assert not re.search("http|<script", path.read_text())
        tab.set_viewport_size({"width": 1100, "height": 900})
        tab.goto(path.as_uri())
        return tab

    return show


def with_next_event(evaluation, **changes):
    return evaluation | {
        "questions": {"next_event": evaluation["questions"]["next_event"] | changes}
    }


def test_it_opens_with_each_question_s_verdict_against_its_best_rule(report):
    verdicts = report().locator("section.verdict")
    expect(verdicts.locator("h2")).to_have_text(
        [
            "Next visit Beats the best rule and the compared system",
            "Rest of the basket A simple rule wins",
            "Next event No clear gain",
        ]
    )
    expect(verdicts.locator(".sentence")).to_contain_text(
        ["better than buy-it-again", "worse than bought-together", "no clear difference"]
    )
    expect(verdicts.nth(1)).to_contain_text("in 0% of 200 cases, against 100% for the best rule")
    expect(verdicts.first.locator("dl > div").last).to_contain_text(
        re.compile(r"Items new to the user\s+blend is \d+% ± \d+% better than buy-it-again")
    )


@pytest.mark.parametrize(
    ("cases", "their_position", "headline", "sentence"),
    [
        (200, 1, "The compared system wins", "worse than the compared system"),
        (200, 2, "No clear gain on the compared system", "better than buy-it-again"),
        (60, 9, "Too few cases to tell", "The holdout is too small to tell. It has 60 cases"),
    ],
)
def test_a_win_over_the_rules_is_not_green_if_it_settles_nothing(
    report, judged, cases, their_position, headline, sentence
):
    event = Question.NEXT_EVENT
    positions = {"blend": 2, "repeats": 5, "compared": their_position, "frozen:blend": 3}
    systems = {name: right_items_at(position, event) for name, position in positions.items()}
    page = report(judged(systems, cases, [event]))
    expect(page.locator(".verdict h2 span")).to_have_text(headline)
    expect(page.locator(".verdict .sentence")).to_contain_text(sentence)
    expect(page.locator(".better")).to_have_count(0)


def test_it_dates_its_data_explains_each_mode_and_warns_of_no_unused_model(report, shop):
    page, times = report(), read_log(shop.log).times
    first = datetime.fromtimestamp(times.min(), UTC)
    expect(page.locator(".facts dd").first).to_contain_text(f"{first.day} {first:%b %Y} to")
    expect(page.locator(".facts dd").last).to_contain_text(re.compile(r"\d{4} to \d+ \w+ \d{4}"))
    expect(page.locator("dt", has_text="mode: one_pass")).to_contain_text("ISDSRec (denoised)")
    expect(page.get_by_text("isdsrec:one_pass")).to_have_count(0)
    expect(page.locator(".warning")).to_contain_text(["flatters"])
    expect(page.get_by_text("loses to")).to_have_count(0)


def test_repeats_have_a_verdict_of_their_own_unless_the_lists_leave_them_out(report, evaluation):
    lost = evaluation["questions"]["basket"]["by_novelty"]["new"]
    shown = with_next_event(evaluation, by_novelty={"repeats": lost})
    page = report(shown)
    expect(page.locator(".verdict dd")).to_contain_text(["worse than bought-together", "No case"])
    page = report(shown | {"exclude_seen": True})
    expect(page.locator(".verdict dd").first).to_contain_text("leave such items out")


def test_each_system_has_one_bar_and_each_chart_a_legend_an_axis_and_intervals(report, evaluation):
    page = report(with_next_event(evaluation))
    names = page.locator(".chart").first.locator(".bar:has(rect) > :first-child")
    assert sorted(names.all_text_contents()) == [
        *(
            "ISDSRec (denoised)",
            "blend",
            "blend without ISDSRec",
            "bought-together",
            "buy-it-again",
        ),
        *("the compared system",),
    ]
    expect(page.locator(".chart .axis")).to_contain_text(["NDCG@10"] * 4)
    expect(page.locator(".chart .legend")).to_contain_text(["simple rules"] * 4)
    expect(page.locator(".chart rect:not(:has(+ line))")).to_have_count(0)

    # The right item is always fifth, and the axis ends at 1.
    bar = page.locator(".bar", has_text="blend without ISDSRec").locator("rect")
    assert float(bar.get_attribute("width")[:-1]) == pytest.approx(100 / np.log2(6), abs=0.01)


def test_a_p_value_at_the_bootstrap_s_floor_is_a_bound(report, evaluation):
    rows = report(with_next_event(evaluation)).locator("table").first.get_by_role("row")
    expect(rows.filter(has_text="buy-it-again").locator("td").last).to_have_text("< 0.001")
    expect(rows.filter(has_text="bought-together").locator("td").last).to_have_text("1.000")


def test_an_example_says_what_was_offered_and_taken_even_without_titles(report, evaluation):
    a, b, c, d = ({"item_id": name, "title": None} for name in "abcd")
    odd = {"item_id": "e", "title": MARKUP}
    example = {"history": [odd], "cart": [a], "recommended": [b, c], "answers": [d, c]}
    shown = report(with_next_event(evaluation, examples=[example])).locator(".example")
    expect(shown.locator("summary")).to_contain_text("took 1 of the 2 items offered")
    expect(shown.locator("section")).to_have_text(
        [
            f"Their history, latest last {MARKUP}",
            "Already in their cart a",
            "Offered by blend b c ✓",
            "Really bought or chosen c ✓ d",
        ]
    )


def test_accuracy_is_drawn_against_variety_with_each_point_in_its_place(report, evaluation):
    figures = [(0, 0.4, 0.6), (0.1, 0.4, 0.6), (0.5, 0.3, 0.7), (1, 0.1, 0.8)]
    points = [
        {"diversity": own, "ndcg@10": score, "interval": [0, 0.4], "variety": variety, "cases": 9}
        for own, score, variety in figures
    ]
    page = report(with_next_event(evaluation, diversity=points))
    places = "all => all.map(e => ['cx', 'cy'].map(name => parseFloat(e.getAttribute(name))))"
    drawn = page.locator(".plot circle").evaluate_all(places)
    assert drawn == [[0, 0], [0, 0], [50, 25], [100, 75]]
    expect(page.locator(".plot .name")).to_have_text(["0", "0.5", "1"])
    expect(page.locator(".variety tr").last.locator("*")).to_have_text(
        ["1", "0.80", "0.100", "-75.0%"]
    )
    page.set_viewport_size({"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    expect(report(with_next_event(evaluation, diversity=[])).locator(".plot")).to_have_count(0)


def test_live_stands_beside_frozen_at_each_age_of_the_bundle(report, judged):
    event = Question.NEXT_EVENT
    positions = {"blend": 1, "frozen:blend": 3, "repeats": 7}
    found = judged({name: right_items_at(n, event) for name, n in positions.items()}, 200, [event])
    own = found["questions"]["next_event"]
    ages = dict(
        zip(["0 to 1 days", "1 to 2 days"], own["slices"]["activity"].values(), strict=False)
    )
    page = report(with_next_event(found, slices=own["slices"] | {"age": ages}))
    expect(page.locator(".verdict")).to_contain_text("blend with live events is 100% ± 0% better")
    chart = page.locator("h3:has-text('age of the bundle') ~ .chart").first
    expect(chart.locator("h4")).to_contain_text(list(ages))
    bars = ["blend 1.000", "blend with no live events 0.500", "buy-it-again 0.333"]
    expect(chart.locator(".bar:has(rect)")).to_have_text(bars * 2)


def test_a_log_with_no_times_has_no_chart_of_time_gaps(report, evaluation, recommender):
    data = recommender.manifest.data.model_copy(update={"last_timestamp": None})
    page = report(with_next_event(evaluation, period=None), data=data)
    expect(page.locator("body")).to_contain_text("The log has no times")
    expect(page.locator("h3", has_text="NDCG@10 by")).to_contain_text(["history", "popularity"])
    expect(page.locator("h3", has_text="time since")).to_have_count(0)


def test_one_measurement_is_a_sentence_and_not_a_curve(report, recommender):
    epochs = [Epoch(loss=n, validation=v, seconds=1, examples=1) for n, v in [(3, None), (2, 0.25)]]
    entry = recommender.manifest.models["isdsrec"].model_copy(update={"curves": {"net": epochs}})
    curves = report(models={"isdsrec": entry}).locator(".curves")
    expect(curves.locator("figcaption")).to_have_text(["isdsrec net: training loss"])
    expect(curves).to_contain_text("validation NDCG@10 was 0.250")


def test_on_a_phone_only_tables_scroll_and_they_keep_their_row_names(report):
    page = report()
    page.set_viewport_size({"width": 340, "height": 700})
    page.get_by_text("Every figure").first.click()
    row = page.locator("details tr.lead").first
    row.locator("td").last.scroll_into_view_if_needed()
    expect(row.locator("td").first).not_to_be_in_viewport()
    expect(row.locator("th")).to_be_in_viewport(ratio=0.9)
    assert page.evaluate("document.documentElement.scrollWidth") == 340


@pytest.mark.parametrize("scheme", ["dark", "light"])
def test_text_can_be_read_in_both_color_schemes(report, scheme):
    page = report()
    page.emulate_media(color_scheme=scheme)
    assert contrast(page, ".verdict span, .note, .hit, th") >= 4.5
