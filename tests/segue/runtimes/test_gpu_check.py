"""The command for whoever has a GPU, on the CPU as its device."""

import importlib.util
import sys
from pathlib import Path

import pytest

from segue.runtimes import torch as torch_runtime


@pytest.fixture
def run(bundle, monkeypatch, capsys):
    spec = importlib.util.spec_from_file_location(
        "gpu", Path(__file__).parents[3] / "benchmarks/gpu.py"
    )
    spec.loader.exec_module(script := importlib.util.module_from_spec(spec))
    monkeypatch.setattr(script, "BATCHES", (1, 16))

    def main(*flags):
        monkeypatch.setattr(sys, "argv", ["gpu.py", str(bundle), "--seconds", "0", *flags])
        with pytest.raises(SystemExit) as stop:
            script.main()
        return stop.value.code, capsys.readouterr().out

    return main


def test_it_checks_answers_names_the_provider_and_times_each_batch_size(run):
    code, output = run("--device", "cpu")
    assert not code
    assert "onnx: agrees with the CPU; operators called: CPUExecutionProvider 100%" in output
    assert "torch: agrees with the CPU; weights on cpu" in output
    rows = [[cell.strip() for cell in line.split("|")[1:4]] for line in output.splitlines()]
    assert ["isdsrec:one_pass", "16", "onnx"] in rows


def test_it_fails_where_a_device_ignores_filters(run, monkeypatch):
    monkeypatch.setattr(torch_runtime, "FLOOR", 1e3)
    code, output = run("--device", "cpu", "--runtimes", "torch")
    assert code
    assert "torch: DIFFERS FROM the CPU" in output
