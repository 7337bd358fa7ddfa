"""Padding and fixed buffers never show in an answer."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from segue.runtimes import replay
from segue.runtimes.modules import TorchGraph
from segue.runtimes.replay import ReplayedGraph, Stage

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Sums(torch.nn.Module):
    """Its totals are wrong if any padding is not zero."""

    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.tensor(2.0))
        self.shapes = set()

    def forward(self, values, offsets):
        self.shapes.add(tuple(values.shape[:2]))
        return values.sum(1) * self.scale + offsets[:, None], values


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, NO_GPU])])
def device(request):
    return torch.device(request.param)


def replayed_sums(device, stage=None):
    module = Sums().to(device)
    graph = TorchGraph(
        module,
        {"values": np.zeros((3, 2, 5), np.float32), "offsets": np.zeros(3, np.int64)},
        {"values": ("batch", "length"), "offsets": ("batch",)},
        {"totals": ("batch",), "values": ("batch", "length")},
        {"batch": (1, 4, 16), "length": (4, 10)},
    )
    return ReplayedGraph(graph, stage or Stage(device)), module.shapes


def check(graph, *shapes):
    calls = [(np.full((*s, 5), sum(s), np.float32), np.arange(s[0])) for s in shapes]
    answers = [graph(*call) for call in calls]
    for (values, offsets), (totals, echoed) in zip(calls, answers, strict=True):
        np.testing.assert_array_equal(totals, values.sum(1) * 2 + offsets[:, None])
        np.testing.assert_array_equal(echoed, values, strict=True)


SHAPES = [(batch, length) for batch in (16, 5, 4, 1, 0) for length in range(10, 0, -1)]


def test_many_shapes_run_as_the_few_that_were_recorded_ahead(device):
    graph, shapes = replayed_sums(device)
    recorded = set(graph._recordings)
    check(graph, *SHAPES)
    assert shapes == recorded == {(batch, length) for batch in (1, 4, 16) for length in (4, 10)}


def test_a_larger_call_runs_unpadded_and_records_nothing(device):
    graph, shapes = replayed_sums(device)
    check(graph, (17, 3))
    assert (17, 3) in shapes
    assert len(graph._recordings) == 6


def test_batch_too_large_to_stage_runs_unpadded(device, monkeypatch):
    monkeypatch.setattr(replay, "STAGE_BYTES", 2048)
    graph, shapes = replayed_sums(device)
    check(graph, (15, 9), (3, 3))
    assert (15, 9) in shapes
    assert (3, 3) not in shapes


def test_recording_stops_at_the_memory_cap_with_the_smallest_shapes_done(device):
    class Costly(Stage):
        def record(self, run):
            self.captured_bytes += replay.CAPTURE_BYTES // 2
            return super().record(run)

    graph, _ = replayed_sums(device, Costly(device))
    assert set(graph._recordings) == {(1, 4), (1, 10)}
    check(graph, (1, 9), (3, 3))


def test_outputs_of_mixed_widths_come_back_in_one_piece(device):
    outputs = [torch.tensor([True, False, True]), torch.ones(3), torch.arange(4).view(2, 2).T]
    packed, *like = replay._pack([output.to(device) for output in outputs])
    for copy, output in zip(replay._unpack(packed.cpu(), like), outputs, strict=True):
        np.testing.assert_array_equal(copy, output.numpy(), strict=True)


def test_threads_share_the_buffers_safely(device):
    graph, _ = replayed_sums(device)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda shape: check(graph, shape), SHAPES * 10))
