"""The torch layers that both networks use."""

import math
from typing import Any

import torch
from torch import Tensor, nn

MASKED = -1e4
"""Added to a logit to hide it. Unlike -inf, it leaves a row of pure padding finite."""


class Dropout(nn.Module):
    """Dropout that draws one random byte an element, and so rounds its rate to 1/256.

    On a CPU, torch's own draws a whole number for each element, which costs more than the
    matrix products around it.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self._threshold = min(round(rate * 256), 255)

    def forward(self, states: Tensor) -> Tensor:
        if not (self.training and self._threshold):
            return states
        words = torch.empty(math.ceil(states.numel() / 8), dtype=torch.int64, device=states.device)
        draws = words.random_(-(2**63), None).view(torch.uint8)[: states.numel()]
        kept = (draws >= self._threshold).view(torch.uint8).to(states.dtype)
        return states * kept.mul_(256 / (256 - self._threshold)).view(states.shape)


def split_last(states: Tensor, parts: int) -> Tensor:
    """[..., width] to [..., parts, width / parts]. An export of `unflatten` can freeze a size."""
    return states.reshape(*states.shape[:-1], parts, int(states.shape[-1]) // parts)


def attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
    """Scaled dot-product attention.

    queries: [..., n, dim]. keys, values: [..., m, dim]. bias broadcasts to [..., n, m].
    Written out because histories are short: fused kernels are slower on them.
    """
    logits = queries @ keys.transpose(-1, -2) * int(queries.shape[-1]) ** -0.5
    if bias is not None:
        logits = logits + bias.to(logits.dtype)
    return logits.softmax(-1) @ values


def attend_by_head(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
    """`attend` for [batch, events, dim], with as many heads as bias [batch, heads, n, m] has."""
    if torch.onnx.is_in_onnx_export():
        return _FusedAttention.apply(queries, keys, values, bias, int(bias.shape[1]))  # type: ignore[no-untyped-call]
    heads = (split_last(part, bias.shape[1]).transpose(1, 2) for part in (queries, keys, values))
    return attend(next(heads), next(heads), next(heads), bias).transpose(1, 2).flatten(2)


class _FusedAttention(torch.autograd.Function):
    """Exports as one operator of ONNX Runtime's in place of twenty, each with its overhead."""

    @staticmethod
    def forward(context: Any, queries: Tensor, *_: Any) -> Tensor:
        return torch.zeros_like(queries)  # Tracing needs only the shape.

    @staticmethod
    def symbolic(graph: Any, queries: Any, keys: Any, values: Any, bias: Any, heads: int) -> Any:
        unused = graph.op("prim::Constant").setType(torch.OptionalType.ofTensor())
        inputs = queries, keys, values, unused, unused, bias
        fused = graph.op("com.microsoft::MultiHeadAttention", *inputs, num_heads_i=heads)
        return fused.setType(queries.type())


def mask_bias(mask: Tensor) -> Tensor:
    """0 where the mask is true, and MASKED elsewhere."""
    return (1 - mask.float()) * MASKED
