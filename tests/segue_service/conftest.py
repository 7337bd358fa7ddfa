"""Servers that many tests share. A test that changes one puts it back, or uses its own users."""

import shutil
import uuid

import pytest

from servers import running_redis


@pytest.fixture(scope="session", autouse=True)
def private_data_folder(tmp_path_factory):
    """A Redis store keeps a secret there."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(scope="session")
def redis():
    with running_redis() as running:
        yield running


@pytest.fixture(scope="session")
def items(recommender):
    return recommender.catalog.ids[: recommender.manifest.data.trained_items]


@pytest.fixture
def user():
    return uuid.uuid4().hex


@pytest.fixture
def own_bundle(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "bundle")
