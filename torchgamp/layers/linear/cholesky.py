"""The exact linear step with a variance for each entry, O(k²n) for each signal."""

from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, sum_abs2
from torchgamp._utils.tensors import at_once, match_precision, working_dtype
from torchgamp.layers.linear.base import Belief, LinearStep, Message, Rotated, dot, tuned_noise
from torchgamp.operators.repeated import Repeated

_ENTRIES_AT_ONCE = 2**17  # of the weighted copies of A, one for each signal


class Cholesky(LinearStep):
    """Factorises C = rows·diag(var)·rowsᴴ + noise·I, in double precision.

    Vectors that share their rows must share var too, and then share one factorisation.
    """

    def message(
        self, data: Rotated, belief: Belief, noise: Tensor, tune: bool, memory: Any
    ) -> Message:
        mean, var = belief.mean, belief.var.double()
        shift = self._shift(var, noise)
        residual = data.y - self.spectrum.rows.matvec(mean)
        residual = residual.to(working_dtype(mean.dtype, torch.float64))
        whitened, back, gain, diagonal = self._for_each_map(_inverted, var, shift, residual)
        r_var = (1 - var * gain).clamp(min=1e-13) / gain
        if tune:
            energy, trace = sum_abs2(whitened), dot(diagonal, self.spectrum.counts.double())
            noise = tuned_noise(shift * shift * energy, shift * trace, data)
        values = (mean + back / gain, r_var.clamp(1e-17, 1e17), noise, whitened, dot(var, gain))
        return Message(*[match_precision(value, mean) for value in values])

    def log_determinant(self, var: Tensor, noise: Tensor) -> Tensor:
        (pivots,) = self._for_each_map(_pivots, var.double(), self._shift(var.double(), noise))
        return (pivots / noise).log().mul(self.spectrum.counts).sum(-1, keepdim=True).to(var.dtype)

    def _shift(self, var: Tensor, noise: Tensor) -> Tensor:
        """The noise, with a floor that keeps the factorisation possible on noiseless data."""
        entries = var.shape[-1] // self.spectrum.rows.vectors
        return torch.maximum(noise.double(), 1e-13 * entries * var.amax(-1, keepdim=True))

    def _for_each_map(
        self, function: Any, var: Tensor, shift: Tensor, *data: Tensor
    ) -> list[Tensor]:
        """`function` takes and gives (maps, 1 or the vectors that share one, ·), some at a time."""
        operator, batch = self.spectrum.rows, len(var)
        rows = (operator.inner if isinstance(operator, Repeated) else operator).to_matrix(var)
        count, sharing = batch * operator.maps, operator.vectors // operator.maps
        var, *vectors = (t.reshape(count, sharing, -1) for t in (var, *data))
        shift = shift.expand(batch, operator.maps).reshape(count, 1, 1)
        chunk = max(1, at_once(_ENTRIES_AT_ONCE, rows) // (rows.shape[-2] * rows.shape[-1]))
        arguments = (
            t.split(chunk) for t in (rows.expand(count, -1, -1), var[:, :1], shift, *vectors)
        )
        results = [function(*some) for some in zip(*arguments, strict=True)]
        joined = [torch.cat(part) for part in zip(*results, strict=True)]
        return [t.expand(count, sharing, -1).reshape(batch, -1) for t in joined]


def _factor(rows: Tensor, var: Tensor, shift: Tensor) -> Tensor:
    identity = torch.eye(rows.shape[-2], dtype=var.dtype, device=rows.device)
    return torch.linalg.cholesky_ex((rows * var) @ rows.mH + shift * identity)[0]


def _pivots(rows: Tensor, var: Tensor, shift: Tensor) -> tuple[Tensor]:
    return (abs2(_factor(rows, var, shift).diagonal(dim1=-2, dim2=-1))[:, None],)


def _inverted(rows: Tensor, var: Tensor, shift: Tensor, residual: Tensor) -> tuple[Tensor, ...]:
    """C⁻¹r, rowsᴴC⁻¹r, and the diagonals of rowsᴴC⁻¹rows and C⁻¹."""
    rows = rows.to(residual.dtype)
    identity = torch.eye(rows.shape[-2], dtype=rows.dtype, device=rows.device)
    inverse = torch.linalg.solve_triangular(_factor(rows, var, shift), identity, upper=False)
    half_rows, half_residual = inverse @ rows, residual @ inverse.mT
    whitened, back = (half_residual @ half.conj() for half in (inverse, half_rows))
    gain, diagonal = (abs2(half).sum(-2, keepdim=True) for half in (half_rows, inverse))
    return whitened, back, gain.clamp_min(1e-10), diagonal
