"""Random numbers, drawn on the CPU so that a seed means the same on any device."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor


def drawn(
    sample: Callable[..., Tensor], *arguments: Any, generator: Generator | None, **options: Any
) -> Tensor:
    """What a factory such as `torch.randn` gives for a CPU `generator`, on the default device."""
    values = sample(*arguments, generator=generator, device="cpu", **options)
    return values.to(torch.empty(0).device)


def normal_like(x: Tensor, generator: Generator) -> Tensor:
    return torch.randn(x.shape, generator=generator, dtype=x.dtype, device="cpu").to(x.device)


def uniform_like(x: Tensor, generator: Generator) -> Tensor:
    """In single precision, whatever that of x."""
    return torch.rand(x.shape, generator=generator, device="cpu").to(x.device)
