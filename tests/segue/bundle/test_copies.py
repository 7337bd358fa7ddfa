"""A loaded version is safe from whatever is then written over its folder."""

import fcntl
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from segue.bundle import copies
from segue.bundle.opening import Bundle, Version
from segue.errors import BundleError
from servers import serving

FIXTURES = Path(__file__).parents[2] / "fixtures" / "bundles"
READER = """
import json, sys
from segue import Recommender
from segue.bundle import copies
copies.SHARED_MEMORY = copies.Path(sys.argv[2])
recommender = Recommender.load(sys.argv[1])
for _ in sys.stdin:
    history = recommender.catalog.ids[:3]
    answers = [recommender.recommend(history, model=model, mode=mode)
               for model, mode in recommender.registry.model_keys]
    print(json.dumps([[item.item_id for item in answer.items] for answer in answers]), flush=True)
"""


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """Where copies go: in a temporary folder and a shared memory that are this test's own."""
    parents = [tmp_path / "tmp", tmp_path / "shm"]
    for parent in parents:
        parent.mkdir()
    monkeypatch.setenv("TMPDIR", str(parents[0]))
    monkeypatch.setattr(tempfile, "tempdir", str(parents[0]))
    monkeypatch.setattr(copies, "SHARED_MEMORY", parents[1])
    return [parent / f"segue-tables-{os.getuid()}" for parent in parents]


@pytest.fixture
def served(tmp_path):
    """A bundle with every model, and with FAISS files."""
    return shutil.copytree(FIXTURES / "format-1-cells", tmp_path / "bundle")


def start_reader(bundle, **options):
    command = [sys.executable, "-c", READER, bundle, copies.SHARED_MEMORY]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, **pipes, **options)


def ask(reader):
    print(file=reader.stdin, flush=True)
    return json.loads(reader.stdout.readline())


def mapped_files(reader, folder):
    """The inode of each file in the folder that the process has mapped."""
    lines = Path(f"/proc/{reader.pid}/maps").read_text().splitlines()
    return {line.split()[4] for line in lines if str(folder) in line}


def forbid_writing():
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))


@pytest.mark.parametrize("limit", [None, forbid_writing], ids=["with room", "with no room"])
def test_answers_outlast_overwriting_and_truncating_every_file(served, folders, limit):
    with start_reader(served, preexec_fn=limit, stderr=subprocess.PIPE) as reader:
        before = ask(reader)
        assert all(len(items) == 10 for items in before)
        files = [path for path in served.rglob("*") if path.is_file()]
        for path in files:
            with path.open("r+b") as file:
                file.write(bytes(path.stat().st_size))
        assert ask(reader) == before
        for path in files:
            path.write_bytes(b"")
        assert ask(reader) == before
        _, warnings = reader.communicate()
    assert warnings.count("set TMPDIR") == (limit is not None)
    assert not any(path for folder in folders for path in folder.iterdir())


@pytest.mark.parametrize("can_map", [True, False])
def test_a_table_that_several_models_read_is_held_once(served, folders, monkeypatch, can_map):
    monkeypatch.setattr(Version, "can_map", lambda version, name: can_map)
    version = Bundle(served).open()
    assert np.shares_memory(version.table("isdsrec/items"), version.table("isdsrec/items"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_processes_share_their_copies_and_leave_none_behind(served, folders):
    with start_reader(served) as first, start_reader(served) as second:
        assert ask(first) == ask(second)
        shared = mapped_files(first, folders[0])
        assert len(shared) > 5
        assert mapped_files(second, folders[0]) == shared
        assert not mapped_files(first, served)
        first.communicate()
        assert shared <= {str(path.stat().st_ino) for path in folders[0].iterdir()}
        second.kill()
    assert any(folders[0].iterdir())
    copies.remove_unused()
    assert not any(folders[0].iterdir())


def test_a_copy_that_nobody_holds_is_not_trusted(served, folders):
    version = Bundle(served).open()
    version.table("retired")
    (folders[0] / version.manifest.files["popularity.npy"]).write_bytes(b"cut off")
    expected = np.load(version.path / "popularity.npy")
    np.testing.assert_array_equal(version.table("popularity"), expected)


def test_a_copy_that_is_swept_away_before_it_is_locked_is_made_again(served, folders, monkeypatch):
    flock, sweeps = fcntl.flock, [copies.remove_unused]

    def sweep_first(file, operation):
        if operation == fcntl.LOCK_SH and sweeps:
            sweeps.pop()()
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", sweep_first)
    version = Bundle(served).open()
    copy = version.file("popularity.npy")
    copies.remove_unused()
    assert not sweeps
    assert copy.read_bytes() == (version.path / "popularity.npy").read_bytes()


def test_a_file_that_changes_after_it_was_verified_is_refused(served, folders):
    version = Bundle(served).open()
    before = (path := version.path / "popularity.npy").stat()
    path.write_bytes(bytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # As `rsync --times` does.
    with pytest.raises(BundleError, match=r"popularity\.npy does not match its checksum"):
        version.table("popularity")
    assert not any(folders[0].iterdir())


@pytest.mark.parametrize("fault", ["nearly full", "open to others", "not a folder"])
def test_shared_memory_stands_in_for_an_unfit_temporary_folder(served, folders, monkeypatch, fault):
    if fault == "nearly full":
        usage, size = shutil.disk_usage(served), next(served.rglob("popularity.npy")).stat().st_size
        free = {folders[0]: size + 1, folders[1]: 2 * size}
        monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=free[path]))
    elif fault == "open to others":
        folders[0].mkdir()
        folders[0].chmod(0o777)
    else:
        folders[0].touch()
    version = Bundle(served).open()
    assert version.file("popularity.npy").parent == folders[1]


def test_no_request_fails_while_the_served_bundle_is_copied_over_itself(served, tmp_path):
    source = shutil.copytree(served, tmp_path / "source")
    with serving(served) as server:
        item_id = server.http.get("/items").json()["items"][0]["item_id"]
        bodies = [{"history": [item_id], "model": model} for model in ("blend", "isdsrec", "epic")]

        def answers():
            replies = [server.http.post("/recommend", json=body) for body in bodies]
            return [reply.raise_for_status().json()["items"] for reply in replies]

        before = answers()
        again = 'for n in $(seq 30); do cp -r "$0"/. "$1"; done'
        with subprocess.Popen(["sh", "-c", again, source, served]) as copying:
            while copying.poll() is None:
                assert answers() == before
        assert copying.returncode == 0
        for path in served.rglob("*.npy"):  # A copy that stalls with its files truncated.
            path.write_bytes(b"")
        assert answers() == before
