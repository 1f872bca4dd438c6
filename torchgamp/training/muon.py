"""Muon (Jordan and others, 2024), which trains a small network several times faster than Adam.

torch's own takes only matrices, and works in bfloat16, which is very slow on many CPUs.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_QUINTIC = 3.4445, -4.7750, 2.0315  # five rounds of it take singular values to about 1


class Muon(torch.optim.Optimizer):
    """Each step has the momentum's singular vectors, and singular values of about `lr`."""

    def __init__(self, params: Any) -> None:
        super().__init__(params, {"lr": 0.01})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                for value in (p for p in group["params"] if p.grad is not None):
                    state = self.state[value]
                    momentum = state.setdefault("momentum", torch.zeros_like(value))
                    momentum.lerp_(value.grad, 1 - _MOMENTUM)
                    direction = _orthogonalised(value.grad.lerp(momentum, _MOMENTUM))
                    value.sub_(direction, alpha=group["lr"])
        return loss


def _orthogonalised(step: Tensor) -> Tensor:
    x = step.reshape(len(step) if step.ndim > 1 else 1, -1)
    tall, (a, b, c) = x.shape[0] > x.shape[1], _QUINTIC
    x = (x.T if tall else x) / (torch.linalg.vector_norm(x) + 1e-20)
    for _ in range(5 if len(x) > 1 else 0):
        gram = x @ x.mH
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return (x.T if tall else x).reshape(step.shape)
