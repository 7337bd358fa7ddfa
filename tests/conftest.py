"""One small shop and one bundle trained on it, shared by all tests. Treat both as read-only."""

import os
import re
from collections import Counter
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

# The models here are tiny, so more threads would only wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """One file goes first and trains `bundle`, while the other worker runs those that need none."""
    needing = list(dict.fromkeys(item.path for item in items if "bundle" in item.fixturenames))
    turn = dict.fromkeys(needing, 2) | dict.fromkeys(needing[:1], 0)
    items.sort(key=lambda item: turn.get(item.path, 1))


def skip_reasons(config):
    reports = config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped", [])
    return Counter(report.longrepr[2].removeprefix("Skipped: ") for report in reports)


def forbidden_skips(config):
    """CI has everything but a GPU."""
    in_ci = os.environ.get("CI") == "true"
    return [reason for reason in skip_reasons(config) if in_ci and "GPU" not in reason]


def pytest_sessionfinish(session):
    if forbidden_skips(session.config) and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    lines = [f"{count} skipped: {reason}" for reason, count in skip_reasons(config).most_common()]
    lines += [f"FAILED, as CI may not skip it: {reason}" for reason in forbidden_skips(config)]
    if config.option.markexpr == "not slow":
        lines.append("The slow tests were left out: `make test-slow` runs them.")
    if lines:
        terminalreporter.section("not run")
        terminalreporter.write_line("\n".join(lines))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEGUE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    from segue_training.data.demo_shop import write_shop

    return write_shop(tmp_path_factory.mktemp("shop"), users=700)


@pytest.fixture(scope="session")
def bundle(shop, tmp_path_factory):
    from tiny import train_tiny

    # Each of xdist's workers has its own base folder, within the run's.
    base = tmp_path_factory.getbasetemp()
    out = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "bundle"
    out = Path(os.environ.get("SEGUE_TEST_BUNDLE") or out)  # Names a folder that runs share.
    with FileLock(out.with_suffix(".lock")):
        if not (out / "current").exists():
            train_tiny(shop.log, out, shop.items)
    return out


@pytest.fixture(scope="session")
def recommender(bundle):
    from segue import Recommender

    return Recommender.load(bundle)


@pytest.fixture(scope="session")
def server(bundle):
    """Shared: a test that changes it puts it back, or uses users of its own.

    It keeps no live counts, so it answers as `recommender` does whatever events it has been sent.
    """
    from servers import serving

    with serving(bundle, "--no-live", "--idle-seconds", 60, "--deadline-ms", 60_000) as running:
        yield running


@pytest.fixture
def without_onnx(monkeypatch):
    """Train and load without ONNX, as exporting is most of a tiny run's time."""
    from segue.ranking.loading import open_runtime
    from segue_training.trainers import export, validation

    def compiled_or_torch(version, threads):
        runtime = open_runtime(version, runtime="torch")
        runtime.prefers_compiled = True
        return runtime

    monkeypatch.setattr(export, "export_graphs", lambda draft, graphs: None)
    monkeypatch.setattr(export, "seconds", lambda items: 0)
    monkeypatch.setattr(validation, "open_runtime", compiled_or_torch)


@pytest.fixture(scope="session")
def encoder(shop, tmp_path_factory):
    """A real sentence-transformers model that needs no download: the shop's words as a bag."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import BoW

    words = sorted(set(re.findall("[a-z]+", shop.items.read_text().lower())))
    folder = tmp_path_factory.mktemp("encoder")
    SentenceTransformer(modules=[BoW(words)]).save(str(folder), create_model_card=False)
    return str(folder)
