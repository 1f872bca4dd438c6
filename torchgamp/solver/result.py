"""What a solver returns."""

import enum
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.tensors import in_double
from torchgamp.framing import Estimate


class Status(enum.IntEnum):
    """How a signal's run ended."""

    CONVERGED = 0
    OUT_OF_ITERATIONS = 1
    DIVERGED = 2


class ConvergenceWarning(UserWarning):
    """Some signals did not converge; their estimates are the best that were seen."""


@dataclass(frozen=True, repr=False)
class Result:
    """The outcome of `solve`. `...` stands for the batch shape and `n` for the signal's."""

    x: Tensor  # (..., n) posterior mean
    x_var: Tensor  # (..., n) posterior variance
    support: Tensor  # (..., n) probability of being non-zero
    params: dict[str, Tensor]  # each (...), or (..., n) if it differs by entry
    status: Tensor  # (...) values of `Status`
    iterations: Tensor  # (...) over every algorithm tried
    algorithm: Any  # the name of the one that gave x: a string, or nested lists for a batch
    log_evidence: Tensor  # (...) approximates log p(y), so it compares models on the same y
    history: Estimate | None = None  # the same fields with a leading dimension of iterations
    probabilities: Tensor | None = None  # (..., n, points) of each point of an `Alphabet`

    @property
    def converged(self) -> Tensor:
        """(...) booleans."""
        return self.status == Status.CONVERGED

    @property
    def expected_nmse_db(self) -> Tensor:
        """(...) the error that the posterior predicts, Σ x_var / ‖x‖², in dB."""
        return expected_nmse_db(self.x, self.x_var, self.status.ndim)

    def __repr__(self) -> str:
        return (
            f"Result(x: {tuple(self.x.shape)} {self.x.dtype}, "
            f"converged: {int(self.converged.sum())} of {self.status.numel()})"
        )


def expected_nmse_db(x: Tensor, x_var: Tensor, batch_ndim: int) -> Tensor:
    """Σ x_var / ‖x‖² of each signal, in dB."""
    error = in_double(x_var.flatten(batch_ndim)).sum(-1)
    energy = in_double(x.flatten(batch_ndim).abs()).square().sum(-1)
    return (10 * torch.log10(error / energy.where(error > 0, 1))).to(x_var)
