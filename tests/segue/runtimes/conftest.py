import onnxruntime
import pytest
import torch

from segue.bundle.opening import Bundle
from segue.ranking.loading import open_runtime
from segue.runtimes.devices import Device
from segue.runtimes.onnx_gpu import OnnxGpuRuntime

HAS_GPU = torch.cuda.is_available()
ONNX_HAS_GPU = HAS_GPU and "CUDAExecutionProvider" in onnxruntime.get_available_providers()


def on_gpu(name, usable, reason):
    marks = [pytest.mark.gpu, pytest.mark.skipif(not usable, reason=reason)]
    return pytest.param((name, "cuda"), marks=marks, id=f"{name}-cuda")


@pytest.fixture(scope="session")
def version(bundle):
    return Bundle(bundle).open()


@pytest.fixture(
    scope="session",
    params=[
        pytest.param(("torch", "cpu"), id="torch-cpu"),
        pytest.param(("bound", "cpu"), id="bound-onnx-cpu"),
        on_gpu("torch", HAS_GPU, "needs a GPU and a CUDA build of torch"),
        on_gpu("onnx", ONNX_HAS_GPU, "needs a GPU and onnxruntime-gpu"),
    ],
)
def runtime(request, version):
    """Each runtime that is made for a GPU, on the CPU and on a GPU."""
    name, device = request.param
    if name == "bound":
        return OnnxGpuRuntime(version, Device.parse(device))
    return open_runtime(version, device, name)
