"""A device that is missing is refused, and one that is full fails a single call."""

from types import SimpleNamespace

import numpy as np
import onnx.parser
import onnxruntime
import pytest
import torch

from segue import Recommender
from segue.errors import DeviceLostError, InputError
from segue.ranking.loading import open_runtime
from segue.runtimes.devices import Device, device_errors
from segue.runtimes.modules import TorchGraph
from segue.runtimes.onnx import OnnxRuntime
from segue.runtimes.onnx_gpu import CUDA, OnnxGpuRuntime

MORE_THAN_ANY_MACHINE = 2**50


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
def test_missing_gpu_is_refused_with_a_reason(bundle, runtime):
    with pytest.raises(InputError, match=r"--device cuda:63 can't be used: .*(CPU alone|CUDA)"):
        Recommender.load(bundle, device="cuda:63", runtime=runtime)


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "cpu:0", ""])
def test_unknown_device_is_refused(version, device):
    with pytest.raises(InputError, match="must be cpu, cuda or cuda:N"):
        open_runtime(version, device)


def test_unknown_runtime_is_refused(version):
    with pytest.raises(InputError, match="must be onnx or torch"):
        open_runtime(version, runtime="tensorrt")


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.skipif(CUDA in onnxruntime.get_available_providers(), reason="needs the CPU build")
def test_onnx_runtimes_own_fallback_to_the_cpu_is_refused(version, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA])
    with pytest.raises(InputError, match="CUDA did not start"):
        open_runtime(version, "cuda")


@pytest.mark.parametrize("bound", [False, True])
def test_onnx_graph_lives_on_after_running_out_of_memory(tmp_path, bound):
    text = """<ir_version: 8, opset_import: ["" : 17]>
    zeros (int64[1] size) => (float[n] zeros) { zeros = ConstantOfShape (size) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "zeros.onnx")
    folder = SimpleNamespace(file=tmp_path.joinpath)
    runtime = OnnxGpuRuntime(folder, Device.parse("cpu")) if bound else OnnxRuntime(folder)
    graph = runtime.graph("zeros")
    with pytest.raises(MemoryError):
        graph(np.array([MORE_THAN_ANY_MACHINE]))
    assert graph(np.array([2]))[0].tolist() == [0, 0]


def test_torch_graph_lives_on_after_running_out_of_memory():
    class Zeros(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("zero", torch.zeros(1))

        def forward(self, size):
            return (self.zero.repeat(int(size)),)

    graph = TorchGraph(Zeros(), {"size": np.array([1])}, {"size": ()}, {"zeros": ()})
    with pytest.raises(MemoryError):
        graph(np.array([MORE_THAN_ANY_MACHINE]))
    assert graph(np.array([2]))[0].tolist() == [0, 0]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_full_gpu_is_a_memory_error():
    with pytest.raises(MemoryError), device_errors:
        torch.zeros(MORE_THAN_ANY_MACHINE, device="cuda")


@pytest.mark.parametrize(
    ("said", "kind"),
    [
        ("CUDA failure 700: an illegal memory access was encountered ; GPU=0", DeviceLostError),
        ("CUDA error: uncorrectable ECC error encountered\nSearch for more", DeviceLostError),
        ("CUDA failure 2: out of memory ; GPU=0", MemoryError),
        ("CUDA failure 9: invalid configuration argument ; GPU=0", RuntimeError),
    ],
)
def test_only_an_error_that_cuda_never_recovers_from_is_a_lost_device(said, kind):
    with pytest.raises(kind), device_errors:
        raise RuntimeError(said)


def test_other_failures_keep_their_type():
    with pytest.raises(RuntimeError, match="size"), device_errors:
        torch.zeros(2) @ torch.zeros(3)
