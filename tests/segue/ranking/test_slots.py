from collections import Counter

import pytest

from segue import Recommender
from segue.errors import InputError, RequestError
from segue.ranking.request import Request
from segue.ranking.slots import Slots

FILE = """
[slots.home]
k = 4
model = "isdsrec"
mode = "clean"
exclude = ["lantern-pro"]
filter = { price = { lte = 100 } }
boost = [{ filter = { category = ["Pets"] }, factor = 3 }]
pin = [{ item_id = "cups-basic", position = 2 }]

[slots.mail]
k = 3
[slots.mail.experiment]
name = "spring"
arms.a = { share = 0.2, model = "popular" }
arms.b = { share = 0.5 }
arms.c = { share = 0.3, external = true }
"""


def written(folder, text, encoding="utf-8"):
    (folder / "slots.toml").write_text(text, encoding)
    return folder / "slots.toml"


@pytest.fixture(scope="module")
def with_slots(bundle, tmp_path_factory):
    return Recommender.load(bundle, slots=written(tmp_path_factory.mktemp("s"), FILE, "utf-8-sig"))


def test_a_requests_fields_win_and_its_lists_and_filters_add(with_slots):
    own = {
        "exclude": ["sleeping-bag-basic"],
        "filter": {"price": {"gt": 5}},
        "boost": [{"items": ["pump-pro"], "factor": 1e9}],
        "pin": [{"item_id": "tuner-pro", "position": 3}],
    }
    answer = with_slots.recommend(["tent-plus"], 10, slot="home", model="followers", **own)
    spelled_out = with_slots.recommend(
        ["tent-plus"],
        model="followers",
        exclude=["lantern-pro", *own["exclude"]],
        filter={"price": {"gt": 5, "lte": 100}},
        boost=[{"filter": {"category": "Pets"}, "factor": 3}, *own["boost"]],
        pin=[{"item_id": "cups-basic", "position": 2}, *own["pin"]],
    )
    assert (answer.slot, answer.arm, answer.items) == ("home", None, spelled_out.items)
    assert [item.item_id for item in answer.items[:3]] == ["pump-pro", "cups-basic", "tuner-pro"]


def test_a_slot_fills_in_what_a_request_leaves_out(with_slots):
    answer = with_slots.recommend(["tent-plus"], slot="home", model=None)
    assert (len(answer.items), answer.model, answer.mode) == (4, "isdsrec", "clean")
    similar = with_slots.similar("tent-plus", slot="home")
    assert (len(similar.items), similar.items[1].item_id) == (4, "cups-basic")
    with pytest.raises(RequestError, match="There are: home, mail"):
        with_slots.recommend(slot="hmoe")


def test_a_slots_pin_keeps_its_position_and_the_requests_is_named(with_slots):
    pin = [{"item_id": "pump-pro", "position": 2}]
    answer = with_slots.recommend(["tent-plus"], slot="home", pin=pin, explain=True)
    assert answer.items == with_slots.recommend(["tent-plus"], slot="home").items
    assert [own["message"] for own in answer.explanation["mistakes"]] == [
        '"pump-pro" at position 2 gives way to the slot\'s pin there.'
    ]


def test_users_fall_into_arms_by_their_shares_and_always_the_same_way(with_slots):
    arms = [with_slots.slots.find("mail", f"user-{n}").arm for n in range(20_000)]
    shares = {arm: count / len(arms) for arm, count in Counter(arms).items()}
    assert shares == pytest.approx({"a": 0.2, "b": 0.5, "c": 0.3}, abs=0.01)
    # SHA-256 of "spring\0user-N" starts 2c, 46, c7, 5c. A change would move users between arms.
    assert "".join(arms[:4]) == "abcb"


def test_an_arm_changes_the_answer_and_an_external_one_has_no_items(with_slots):
    request = Request(history=["tent-plus"], slot="mail")
    answers = with_slots.run([with_slots.prepare(request, f"user-{n}") for n in range(30)])
    usual = with_slots.recommend(["tent-plus"], slot="mail")
    assert usual.arm is None
    assert {(answer.arm, answer.model, len(answer.items)) for answer in answers} == {
        ("a", "popular", 3),
        ("b", usual.model, 3),
        ("c", usual.model, 0),
    }


def test_an_arms_own_fields_win_over_the_requests(with_slots):
    request = Request(history=["tent-plus"], slot="mail", model="isdsrec", mode="clean", k=2)
    answers = with_slots.run([with_slots.prepare(request, f"user-{n}") for n in range(2)])
    assert [(answer.arm, answer.model, answer.mode, len(answer.items)) for answer in answers] == [
        ("a", "popular", None, 2),
        ("b", "isdsrec", "clean", 2),
    ]


def test_slots_share_an_experiment_only_with_the_same_arms_and_shares(tmp_path):
    cart = """[slots.cart.experiment]
    name = "spring"
    arms = { c = { share = 0.3 }, b = { share = 0.5, k = 1 }, a = { share = 0.2 } }"""
    slots = Slots.load(written(tmp_path, FILE + cart))
    assert all(slots.find("cart", user).arm == slots.find("mail", user).arm for user in "stuvwxyz")
    for other in (cart.replace("0.3", "0.4").replace("0.5", "0.4"), cart.replace("{ c", "{ d")):
        with pytest.raises(InputError, match="slots mail and cart both have the experiment"):
            Slots.load(written(tmp_path, FILE + other))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[slots.home]\nk = ", "not TOML.*end of document"),
        ("[slots.home]\n\nk = = 3", "not TOML.*line 3"),
        ("[slots.home]\nkk = 3", "slots.home.kk: unknown field"),
        ("[slot.home]", "slot: unknown field"),
        ("[slots.home]\ncart = ['a']", "slots.home: `cart` belongs in a request"),
        ("[slots.home]\nboost = [{items = ['a'], factor = inf}]", "slots.home.boost.0.factor"),
        (FILE.replace("0.2", "0.4"), "slots.mail.experiment: the arms' shares sum to 1.2"),
        (FILE.replace("price", "cost"), "slots.home: filter: .* no column 'cost'"),
        (FILE.replace("category", "kind"), "slots.home: boost.0.filter: .* no column 'kind'"),
        (FILE.replace("popular", "best"), "slots.mail.experiment.arms.a: model: .* no 'best'"),
        ("[slots.a]\nboost = [{column = 'x', from = 2199-01-01}]", "slots.a: boost.0.column"),
        ("[slots.a]\ncursor = 'abc'", "slots.a: a slot's `cursor` can only be true"),
        ("#" * 2**21, "is over 1,048,576 bytes"),
        ("a = " + "[" * 5_000, "not TOML"),
    ],
    ids=range(14),
)
def test_a_bad_file_is_refused_by_its_place(recommender, tmp_path, text, named):
    with pytest.raises(InputError, match=named):
        recommender.check_slots(Slots.load(written(tmp_path, text)))


def test_loading_names_each_mistake_once_even_in_a_sale_that_has_not_begun(
    bundle, tmp_path, caplog
):
    sale = 'boost = [{ filter = { brand = "Nobody" }, factor = 2, from = 2199-11-27 }]'
    text = FILE.replace("k = 3", f"k = 3\n{sale}").replace("position = 2", "position = 5")
    Recommender.load(bundle, slots=written(tmp_path, text))
    assert [line.partition("slots.toml: ")[2] for line in caplog.messages] == [
        'slots.home: pin: "cups-basic" at position 5 is past the list\'s end, as k is 4.',
        'slots.mail: boost: no item matches {"brand":{"in":["Nobody"]}}.',
    ]
