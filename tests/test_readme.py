"""The README's commands and the examples, run as they are written but for ports and budgets."""

import itertools
import json
import re
import shutil
import tomllib
import zipfile

import httpx
import polars as pl
import pytest
from packaging.requirements import Requirement

from segue.bundle.opening import Bundle
from shell import ROOT, listening, run

README = (ROOT / "README.md").read_text("utf-8")
SMALL_BUDGET = "--encoder none --models isdsrec --preset quick --config small.toml"


def written(start):
    """The README's one command that starts so."""
    [command] = re.findall(rf"^(?:\$ )?({re.escape(start)}.*)$", README, re.MULTILINE)
    return command


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with listening("segue demo", folder) as url:
        yield url
    assert not list(folder.glob("segue-demo-*"))


def with_own_files(shop, folder):
    shutil.copy(shop.log, folder / "events.csv")
    shutil.copy(shop.items, folder / "products.csv")
    return folder


@pytest.fixture(scope="module")
def own_data(shop, bundle, tmp_path_factory):
    """The README's folder as it is after `segue train`."""
    folder = with_own_files(shop, tmp_path_factory.mktemp("own-data"))
    shutil.copytree(bundle, folder / "bundles/shop")
    return folder


@pytest.fixture(scope="module")
def served(own_data):
    with listening(written("segue serve"), own_data) as url:
        yield url


def test_make_has_the_readme_s_targets():
    assert "segue demo" in run(written("make demo").replace("make", "make --dry-run", 1))
    assert "-m 'not slow'" in run(written("make test ").replace("make", "make --dry-run", 1))
    assert "-m slow" in run("make --dry-run test-slow")


@pytest.mark.slow
@pytest.mark.parametrize("model", ["isdsrec", "epic"])
def test_the_demo_serves_both_models(demo, model):
    reply = httpx.post(f"{demo}/recommend", json={"history": ["tent-plus"], "model": model})
    # The bag and the mat often share the tent's order, in which neither comes first.
    assert reply.json()["items"][0]["item_id"] in ("sleeping-bag-plus", "sleeping-mat-plus")


@pytest.mark.slow
def test_the_curl_command_gives_the_item_that_the_readme_shows(demo):
    [item] = json.loads(run(written("curl").replace("localhost:8000", demo)))["items"]
    assert f'"item_id": "{item["item_id"]}"' in README
    assert f'"title": "{item["title"]}"' in README


def test_the_python_program_prints_what_the_service_answers(own_data, served):
    programs = re.findall("```python\n(.*?)```", README, re.DOTALL)
    [program] = [each for each in programs if "Recommender.load" in each]
    printed = run('python -c "$PROGRAM"', own_data, PROGRAM=program).splitlines()
    body = {"history": ["tent-plus", "sleeping-bag-plus"], "k": 5}
    items = httpx.post(f"{served}/recommend", json=body).json()["items"]
    assert len(items) == 5
    assert [line.split()[0] for line in printed] == [item["item_id"] for item in items]


def test_own_data_is_inspected(own_data):
    assert "700" in run(written("segue inspect"), own_data)


@pytest.mark.slow
def test_own_data_is_trained_on_evaluated_and_retrained_by_the_nightly_job(shop, tmp_path):
    (folder := tmp_path / "a folder").mkdir()
    with_own_files(shop, folder)
    (folder / "small.toml").write_text("[isdsrec]\ndim = 16\nlayers = 1\nepochs = 2\n")
    run(f"{written('segue train')} {SMALL_BUDGET}", folder)
    assert "followers" in run(written("segue evaluate"), folder)
    assert (folder / "report.html").exists()

    run(f"{ROOT}/examples/nightly.sh events.csv products.csv bundles/shop picks.parquet", folder)
    bundle = Bundle(folder / "bundles/shop")
    assert bundle.current() == bundle.versions()[1]
    assert pl.read_parquet(folder / "picks.parquet")["user_id"].n_unique() == 700


def test_the_wheel_has_every_file_of_the_four_packages(tmp_path):
    run(f"python -m build --wheel --no-isolation --outdir {tmp_path}")
    packed = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    folders = [ROOT / name for name in ("models", "training", "service", "cli")]
    files = {str(path.relative_to(top)) for top in folders for path in top.rglob("*.*")}
    assert "segue_service/console/index.html" in files
    assert {name for name in files if "__pycache__" not in name} <= packed


def test_the_constraints_pin_every_dependency_within_its_bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    lines = (ROOT / "constraints.txt").read_text("utf-8").splitlines()
    pins = dict(line.split()[0].split("==") for line in lines if not line.startswith("#"))
    for text in itertools.chain(
        project["dependencies"], *project["optional-dependencies"].values()
    ):
        requirement = Requirement(text)
        assert pins[requirement.name] in requirement.specifier, text


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_between_pages_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                heading.lower().replace(" ", "-").replace("`", "") for heading in headings
            ]
