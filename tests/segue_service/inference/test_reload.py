import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np

from segue.bundle.opening import Bundle, sha256
from servers import eventually, in_process, publish_copy, serving


def live_versions(server):
    return [sample.labels["version"] for sample in server.samples("segue_model_info")]


def point_current_at(bundle, name):
    (bundle / "next").write_text(name)
    (bundle / "next").replace(bundle / "current")


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def truncate(folder):
    (folder / "popularity.npy").write_bytes(b"")


def alter(folder):
    np.save(folder / "popularity.npy", np.load(folder / "popularity.npy") + 1)


def make_newer(folder):
    edit_manifest(folder, lambda manifest: manifest.update(format_version=999))


def poison(folder):
    """The checksums hold, so only a trial request can tell."""
    table = folder / "popularity.npy"
    np.save(table, np.load(table) + np.inf)
    edit_manifest(folder, lambda manifest: manifest["files"].update({table.name: sha256(table)}))


def test_swaps_under_load_fail_no_request_and_keep_settings_and_availability(own_bundle, items):
    stop = threading.Event()

    def keep_asking():
        replies = []
        batch = {"requests": [{"history": items[:1], "candidates": items[1:3]}] * 3}
        with httpx.Client(base_url=server.url, timeout=60, trust_env=False) as http:
            while not stop.is_set():
                replies.append(http.post("/recommend/batch", json=batch).json()["results"])
        return replies

    flags = ["--default-model", "popular", "--deadline-ms", 60_000]
    with serving(own_bundle, *flags, workers=2) as server, ThreadPoolExecutor(2) as pool:
        server.http.put("/items/availability", json={"unavailable": [items[1]]})
        asking = [pool.submit(keep_asking) for _ in range(2)]
        try:
            versions = []
            for _ in range(2):
                versions.append(publish_copy(own_bundle).name)
                eventually(lambda: live_versions(server) == versions[-1:])
        finally:
            stop.set()
        assert server.http.get("/model").json()["version"] == versions[-1]
        eventually(lambda: server.metric("segue_reloads_total", result="ok") == 4)
    batches = [batch for task in asking for batch in task.result()]
    assert all(len({result["version"] for result in batch}) == 1 for batch in batches)
    swapped = [batch[0] for batch in batches if batch[0]["version"] in versions]
    assert {(r["model"], *(i["item_id"] for i in r["items"])) for r in swapped} == {
        ("popular", items[2])
    }


def test_a_bad_version_leaves_the_old_one_serving(own_bundle, tmp_path, caplog):
    good = Bundle(own_bundle).current()
    causes = {truncate: "checksum", alter: "checksum", make_newer: "999", poison: "trial request"}
    with in_process(own_bundle, state_dir=tmp_path) as server:
        for damage, cause in causes.items():
            folder = publish_copy(own_bundle, of=good, promote=False)
            damage(folder)
            point_current_at(own_bundle, folder.name)
            eventually(lambda name=folder.name: name in caplog.text)
            record = next(record for record in caplog.records if folder.name in record.getMessage())
            assert (record.levelname, record.fields["serving"]) == ("ERROR", good)
            assert cause in record.fields["cause"]
            assert server.http.post("/recommend", json={}).json()["version"] == good
        assert server.metric("segue_reloads_total", result="failed") >= len(causes)
        assert live_versions(server) == [good]


def test_a_version_whose_files_arrive_late_goes_live_when_they_have(own_bundle, tmp_path):
    with in_process(own_bundle, state_dir=tmp_path) as server:
        folder = publish_copy(own_bundle, promote=False)
        late = (folder / "popularity.npy").rename(own_bundle / "late")
        point_current_at(own_bundle, folder.name)
        eventually(lambda: server.metric("segue_reloads_total", result="failed"))
        late.rename(folder / "popularity.npy")
        eventually(lambda: live_versions(server) == [folder.name])


def test_an_emptied_current_file_is_reported_and_reloads_nothing(own_bundle, tmp_path, caplog):
    good = Bundle(own_bundle).current()
    with in_process(own_bundle, state_dir=tmp_path) as server:
        (own_bundle / "current").write_text("")
        eventually(lambda: "missing or empty" in caplog.text)
        assert live_versions(server) == [good]
        assert server.metric("segue_reloads_total", result="ok") == 0
