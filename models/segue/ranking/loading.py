"""Opening the runtime that a version is to run on."""

from segue.bundle.opening import Version
from segue.errors import InputError, needs_extra
from segue.ranking.model_kinds import load_graphs
from segue.runtimes import Runtime
from segue.runtimes.devices import Device


def open_runtime(
    version: Version, device: str = "cpu", runtime: str = "onnx", threads: int | None = None
) -> Runtime:
    """Raises `InputError` if the device can't be used. No runtime falls back to another device."""
    where = Device.parse(device)
    if runtime == "torch":
        with needs_extra("train"):
            from segue.runtimes.torch import TorchRuntime
        return TorchRuntime(version, load_graphs(version), where, threads)
    if runtime != "onnx":
        raise InputError(f"--runtime must be onnx or torch, not {runtime[:40]!r}.")
    if where.kind == "cpu":
        with needs_extra("cpu"):
            from segue.runtimes.onnx import OnnxRuntime
        return OnnxRuntime(version, threads)
    with needs_extra("gpu"):
        from segue.runtimes.onnx_gpu import OnnxGpuRuntime

        return OnnxGpuRuntime(version, where, threads)
