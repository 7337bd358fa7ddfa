"""A torch module as a graph: what is exported to ONNX, and what the torch runtime runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from segue.arrays import Array
from segue.runtimes.devices import device_errors


@dataclass(frozen=True)
class TorchGraph:
    module: nn.Module
    """Takes tensors in the order of `example`, and returns a tuple of tensors."""
    example: Mapping[str, Array]
    axes: Mapping[str, Sequence[str | None]]
    """For each input, the names of its leading axes whose size varies. None is a fixed axis."""
    outputs: Mapping[str, Sequence[str | None]]
    """The same for each output."""

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        """Run eagerly, wherever the module is."""
        device = next(iter(self.module.state_dict().values())).device
        with device_errors, torch.inference_mode():
            results = self.module(*(torch.tensor(array, device=device) for array in arrays))
        return [result.cpu().numpy() for result in results]
