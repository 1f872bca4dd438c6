"""Keeping costly results about A between calls."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.numerics import probes, row_mean
from torchgamp._utils.tensors import can_inspect
from torchgamp.operators.base import Operator

Compute = Callable[[Operator, Tensor], tuple[Tensor, ...]]

_ROUNDING = 16  # times eps, by which a product may differ from itself: cuSPARSE sums in any order

_kept: dict[int, dict] = {}  # by the identity of what the user passed as A


class Cache:
    """Results that live as long as `source`, or only as long as this cache without one."""

    def __init__(self, source: Any = None) -> None:
        self.source = source
        self.own: dict = {}

    def get(self, compute: Compute, operator: Operator, like: Tensor) -> tuple[Tensor, ...]:
        """`compute(operator, like)`, reused while A still gives the same response to a probe."""
        if not (can_inspect(like) and all(map(can_inspect, operator.buffers()))):
            return compute(operator, like)
        # Inference tensors, as made in Lightning's validation, would break a later backward pass.
        with torch.inference_mode(False), torch.no_grad():
            answer, entries = response(operator, like), self._entries()
            key = (compute, answer.shape, answer.dtype, answer.device)
            if key not in entries or not _agree(entries[key][0], answer):
                entries[key] = answer, compute(operator, like)
            return entries[key][1]

    def _entries(self) -> dict:
        if not type(self.source).__weakrefoffset__:  # None or a list, whose end cannot be seen
            return self.own
        if id(self.source) not in _kept:
            _kept[id(self.source)] = {}
            weakref.finalize(self.source, _kept.pop, id(self.source))
        return _kept[id(self.source)]


def _agree(first: Tensor, second: Tensor) -> bool:
    sizes = first.abs()
    slack = _ROUNDING * torch.finfo(first.dtype).eps * (sizes + row_mean(sizes))
    return bool(((first - second).abs() <= slack).all())


def response(operator: Operator, like: Tensor, growth: int = 1) -> Tensor:
    """A times a fixed vector that no row is likely to be orthogonal to, (batch, m)."""
    ramp = torch.linspace(0, growth, operator.n, dtype=like.dtype, device=like.device).exp()
    return operator.matvec(operator.for_each_map(ramp * probes(1, operator.n, like))[0])
