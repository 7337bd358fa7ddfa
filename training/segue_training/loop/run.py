"""What every stage of one training run shares: its device, its time and its checkpoints."""

import ctypes
import math
import platform
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol, Self

import torch

from segue.arrays import Array
from segue.bundle.opening import Version
from segue.runtimes.devices import Device
from segue_training.loop.distributed import world_size


class Reporter(Protocol):
    def progress(self, stage: str, fraction: float) -> None: ...

    def note(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...


@dataclass(frozen=True)
class Run:
    device: torch.device
    seed: int
    mixed_precision: bool
    checkpoints: Path
    reporter: Reporter
    deadline: float = math.inf
    """On `clock`."""
    warm: Version | None = None
    """The version to go on from."""
    trust_remote_code: bool = False
    """Whether the text encoder may run its own code."""
    clock: Callable[[], float] = time.monotonic

    def seconds_left(self) -> float:
        return max(0.0, self.deadline - self.clock())

    def share(self, fraction: float, reserve: float = 0) -> Self:
        """The run of one stage, which may use this part of the time that is left."""
        seconds = max(0.0, self.seconds_left() - reserve) * fraction
        return replace(self, deadline=self.clock() + seconds)


def find_device(name: str) -> torch.device:
    device = Device.parse(name)
    if device.kind == "cuda" and device.number >= (found := torch.cuda.device_count()):
        raise device.unusable(
            f"torch finds {found} GPUs. Check the driver."
            if torch.version.cuda
            else "this torch was built without CUDA. Install a CUDA build."
        )
    return torch.device(name)


def tensors_on(device: torch.device) -> Callable[[Array], torch.Tensor]:
    """Turns arrays into tensors there. Sent to another process, it uses that process's own GPU."""
    return partial(torch.as_tensor, device=device.type if world_size() > 1 else device)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Where the hardware lacks it, bfloat16 is emulated, and slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def release_memory() -> None:
    """Hand freed memory back to the system, where the C library is glibc.

    Tensors of ever-changing sizes leave its heap full of holes, which would double the peak.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
