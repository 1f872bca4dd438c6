"""Deciding, on the host and for each signal, whether a run should go on."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchgamp.layers import State
from torchgamp.numerics import sum_abs2

_GOOD_FIT = 10**-1.5  # expected NMSE
_PLATEAU_TIGHTENING = 1e-2
_BLOW_UP = 1e4
_UNSEEN = 1e10


class Progress(NamedTuple):
    """Sums over the entries of each signal, as (batch,) arrays."""

    step: np.ndarray  # ‖x − previous x‖²
    variance: np.ndarray  # Σ x_var
    energy: np.ndarray  # ‖x‖²

    @classmethod
    def measure(cls, state: State, previous_x: Tensor) -> "Progress":
        x, x_var = state.x, state.x_var
        if state.r_var.shape[-1] > 1:  # no iteration can improve entries that A does not see
            x_var = x_var * (state.r_var < _UNSEEN * state.r_var.amin(-1, keepdim=True))
        step = sum_abs2(x - previous_x)
        if "damping" in state.params:  # which shortens the steps but not the way still to go
            step = step / state.params["damping"][:, :1].square()
        sums = [step, x_var.sum(-1, keepdim=True), sum_abs2(x)]
        return cls(*torch.cat(sums, -1).numpy(force=True).astype(np.float64).T)

    @property
    def error(self) -> np.ndarray:
        """The expected squared error. An estimate that still moves cannot be trusted further."""
        return self.variance + self.step

    @property
    def pace(self) -> np.ndarray:
        """The step, as a share of the error that remains."""
        return self.step / (self.variance + 1e-300)

    def has_converged(self, tol: float, eps: float, earlier_pace: np.ndarray) -> np.ndarray:
        """Whether the last step is negligible beside the error that remains, or is rounding.

        Near a phase transition a run crawls for a long time before it finds the signal. So
        unless the fit is good and the steps are dying away, the tolerance is far tighter.
        """
        landing = (self.variance < _GOOD_FIT * self.energy) & (self.pace < 0.5 * earlier_pace)
        limit = np.where(landing, tol, tol * _PLATEAU_TIGHTENING) * self.variance
        return self.step <= limit + max(8 * eps, 1e-13) ** 2 * self.energy

    def has_diverged(self, scale: np.ndarray) -> np.ndarray:
        """Whether the error is NaN or dwarfs `scale`, the error of the first iteration."""
        return ~(self.error <= _BLOW_UP * scale)
