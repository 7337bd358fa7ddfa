"""Opening a table's FAISS index, on the CPU or for a GPU."""

from importlib.util import find_spec

from segue.bundle.opening import Version
from segue.errors import needs_extra
from segue.runtimes.devices import Device
from segue.search.ivf_index import IvfIndex

MOST_SCANNED = 4_000_000
"""The most items that a GPU searches exactly. An estimate: an H100 reads them in 0.7 ms."""


def open_ivf(version: Version, name: str) -> IvfIndex | None:
    """None if training made none, as it does for a small table."""
    if not version.has(file := f"{name}.faiss"):
        return None
    with needs_extra("cpu"):
        return IvfIndex.open(version.table(name), version.file(file), version.can_map(file))


def open_ivf_on(device: Device, version: Version, name: str) -> IvfIndex | None:
    """None where exact search on the device is the better choice, or the only one."""
    if len(version.table(name)) <= MOST_SCANNED or find_spec("faiss") is None:
        return None
    index = open_ivf(version, name)
    return index if index and (device.kind == "cpu" or index.copy_to_gpu(device.number)) else None
