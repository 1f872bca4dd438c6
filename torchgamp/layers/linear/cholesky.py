"""The exact linear step with a variance for each entry, O(k²n) for each signal."""

from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, sum_abs2
from torchgamp._utils.tensors import match_precision, working_dtype
from torchgamp.layers.linear.base import Belief, LinearStep, Message, Rotated, dot, tuned_noise

_ENTRIES_AT_ONCE = 2**20  # of the weighted copies of A, one for each signal


class Cholesky(LinearStep):
    """Factorises C = rows·diag(var)·rowsᴴ + noise·I, in double precision."""

    def message(
        self, data: Rotated, belief: Belief, noise: Tensor, tune: bool, memory: Any
    ) -> Message:
        mean, var = belief.mean, belief.var.double()
        shift = self._shift(var, noise)
        residual = data.y - self.spectrum.rows.matvec(mean)
        residual = residual.to(working_dtype(mean.dtype, torch.float64))
        whitened, back, gain, diagonal = self._in_chunks(_inverted, var, shift, residual)
        r_var = (1 - var * gain).clamp(min=1e-13) / gain
        if tune:
            energy, trace = sum_abs2(whitened), dot(diagonal, self.spectrum.counts.double())
            noise = tuned_noise(shift * shift * energy, shift * trace, data)
        values = (mean + back / gain, r_var.clamp(1e-17, 1e17), noise, whitened, dot(var, gain))
        return Message(*[match_precision(value, mean) for value in values])

    def log_determinant(self, var: Tensor, noise: Tensor) -> Tensor:
        (pivots,) = self._in_chunks(_pivots, var.double(), self._shift(var.double(), noise))
        return (pivots / noise).log().mul(self.spectrum.counts).sum(-1, keepdim=True).to(var.dtype)

    def _shift(self, var: Tensor, noise: Tensor) -> Tensor:
        """The noise, with a floor that keeps the factorisation possible on noiseless data."""
        return torch.maximum(noise.double(), 1e-13 * var.amax(-1, keepdim=True) * var.shape[-1])

    def _in_chunks(self, function: Any, var: Tensor, *others: Tensor) -> list[Tensor]:
        rows = self.spectrum.rows.to_matrix(var)
        chunk = max(1, _ENTRIES_AT_ONCE // (rows.shape[-2] * rows.shape[-1]))
        arguments = (t.split(chunk) for t in (rows.expand(var.shape[0], -1, -1), var, *others))
        results = [function(*some) for some in zip(*arguments, strict=True)]
        return [torch.cat(part) for part in zip(*results, strict=True)]


def _factor(rows: Tensor, var: Tensor, shift: Tensor) -> Tensor:
    identity = torch.eye(rows.shape[-2], dtype=rows.dtype, device=rows.device)
    return torch.linalg.cholesky_ex((rows * var[:, None]) @ rows.mH + shift[..., None] * identity)[
        0
    ]


def _pivots(rows: Tensor, var: Tensor, shift: Tensor) -> tuple[Tensor]:
    return (abs2(_factor(rows, var, shift).diagonal(dim1=-2, dim2=-1)),)


def _inverted(rows: Tensor, var: Tensor, shift: Tensor, residual: Tensor) -> tuple[Tensor, ...]:
    """C⁻¹r, rowsᴴC⁻¹r, and the diagonals of rowsᴴC⁻¹rows and C⁻¹."""
    rows = rows.to(residual.dtype)
    identity = torch.eye(rows.shape[-2], dtype=rows.dtype, device=rows.device)
    inverse = torch.linalg.solve_triangular(_factor(rows, var, shift), identity, upper=False)
    half_rows, half_residual = inverse @ rows, inverse @ residual[..., None]
    whitened, back = ((half.mH @ half_residual)[..., 0] for half in (inverse, half_rows))
    return whitened, back, abs2(half_rows).sum(-2).clamp_min(1e-10), abs2(inverse).sum(-2)
