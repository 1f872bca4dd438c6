"""A small network that predicts the prior of each signal from its measurements."""

from typing import Any

import torch
from torch import Tensor, nn

from torchgamp._utils.tensors import as_tensor, in_double


def linear_estimate(y: Tensor, A: Tensor, var: Tensor, noise_var: Tensor | float) -> Tensor:
    """The linear MMSE estimate (..., n) of a real x with zero mean and variances `var` (n,)."""
    A, var = in_double(A), in_double(var)
    covariance = (A * var) @ A.T + noise_var * torch.eye(len(A), device=A.device)
    return y @ torch.linalg.solve(covariance, A * var).to(y)


class PriorEncoder(nn.Module):
    """Maps real y (..., m) to {"weights", "var"}, each (..., n), for `Unrolled(encoder=...)`.

    It reads the sizes of a linear estimate's entries, and corrects learned base variances.
    """

    A: Tensor

    def __init__(self, A: Any, hidden: int = 256) -> None:
        super().__init__()
        matrix = as_tensor(A, "A").detach() * 1.0
        if matrix.ndim != 2 or matrix.is_complex():
            raise ValueError("A must be one real matrix for PriorEncoder; write your own encoder")
        n, self.hidden = matrix.shape[1], hidden
        self.register_buffer("A", matrix)
        self.base = nn.Parameter(torch.zeros(n))
        last = nn.Linear(hidden, 2 * n)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.network = nn.Sequential(
            nn.Linear(n, hidden), nn.GELU(), nn.Linear(hidden, hidden), nn.GELU(), last
        )
        self.to(matrix.device, matrix.dtype)

    def forward(self, y: Tensor) -> dict[str, Tensor]:
        # Variances span decades, so their logarithms must move faster than network weights do.
        base = (30 * self.base).exp()
        sizes = (
            linear_estimate(y.to(self.A.dtype), self.A, base, 1e-6 * base.mean()).square() / base
        )
        level = sizes.mean(-1, keepdim=True) + 1e-12
        logits, log_var = self.network(torch.log(sizes / level + 0.03) / 2).chunk(2, -1)
        return {
            "weights": torch.sigmoid(logits + 3),
            "var": base * level * log_var.clamp(-20, 20).exp(),
        }
