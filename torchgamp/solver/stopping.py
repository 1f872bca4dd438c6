"""Deciding, on the host and for each signal, whether a run should go on."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchgamp._utils.numerics import norm
from torchgamp.layers import State

_GOOD_FIT = 0.01  # expected NMSE
_PLATEAU_TIGHTENING = 2e-3
# On an ill-conditioned A the last decibel comes in steps that are far smaller than the error.
_SLOW_MODE_TIGHTENING = 0.016
_STALL = 12  # iterations without a new best, after which small steps are only jitter
_SECOND_CHECK = 6  # a check costs a third of an iteration, and few runs stop sooner
_NARROWING = 2.0  # times tol, by which the variance may still fall in the last iteration
_BLOW_UP = 1e4
_UNSEEN = 1e10  # an r_var this much above the least belongs to an empty column


class Decision(NamedTuple):
    """(running signals,) arrays."""

    better: np.ndarray  # this iterate is the signal's best
    converged: np.ndarray
    diverged: np.ndarray


class Stopping:
    """Follows the running signals. Unless they are `joint`, each is judged on its own.

    A signal whose error has not fallen for `patience` iterations counts as diverged. Unless
    y `shows_size`, x may rightly keep growing, and errors are compared relative to it.
    """

    def __init__(
        self,
        x: Tensor,
        tol: float,
        patience: float,
        joint: bool,
        has_slow_modes: bool,
        shows_size: bool,
        blocks: int,
    ) -> None:
        self.tol, self.patience, self.joint, self.shows_size = tol, patience, joint, shows_size
        self.tightening = _SLOW_MODE_TIGHTENING if has_slow_modes else 1.0
        self.rounding = _rounding(x)
        self.every = 2 if x.is_cpu else 4  # on a GPU, each check also waits for the device
        self.every, self.next_check = max(1, self.every // blocks), 1
        # Rows: the least error, its iteration, the last pace, the first error and the least pace.
        self.records = np.zeros((5, len(x)))
        self.records[[0, 4]] = np.inf

    def drop(self, done: np.ndarray) -> None:
        self.records = self.records[:, ~done]

    def judge(self, iteration: int, state: State, previous: State) -> Decision:
        least, least_at, earlier_pace, scale, least_pace = self.records
        step, energy, variance, noise, earlier_variance = _sums(state, previous, self.joint)
        error = variance + step  # an estimate that still moves cannot be trusted further
        self.next_check = max(iteration + self.every, _SECOND_CHECK)
        if not self.tol:  # every iteration was asked for, so the latest finite one is the answer
            finite = np.isfinite(error + energy)
            return Decision(finite, np.zeros_like(finite), ~finite)
        if iteration == 1:
            scale[:] = error + energy

        # The pace is the step as a share of the error that remains.
        pace, waited = step / (variance + 1e-300), iteration - least_at
        diverged = ~(np.isfinite(error) & (error <= _BLOW_UP * scale))
        error = error if self.shows_size else error / (energy + 1e-300)
        # Small steps may only be a pause while the noise on x falls, or add up while EM narrows
        # the prior. Either way the variance falls by more than the step accounts for.
        rounding = self.rounding * energy
        steady = (earlier_variance <= (1 + _NARROWING * self.tol) * variance) | (noise <= rounding)
        converged = steady & ~diverged
        if converged.any():
            # Near a phase transition a run crawls for a long time before it finds the signal. So
            # unless the fit is good and the steps die away, or lead nowhere, tol is far tighter.
            slack = np.where(waited > _STALL, 4.0, self.tightening * (pace < 0.5 * earlier_pace))
            slack = np.maximum(slack * (variance < _GOOD_FIT * energy), _PLATEAU_TIGHTENING)
            converged &= step <= self.tol * slack * variance + rounding
        # A run that is settling makes progress even if it has found its error to be larger.
        better = converged | (error < least) | ((pace < 0.5 * least_pace) & ~diverged)
        diverged |= (waited >= self.patience) & ~better

        least[better], least_at[better] = error[better], iteration
        earlier_pace[:] = pace * (iteration > 1)  # the first step is a leap from the prior
        least_pace[better] = np.fmin(pace, least_pace)[better]
        return Decision(better, converged, diverged)


class Descent:
    """The same for a layer that improves in every iteration, so its latest iterate is its best."""

    def __init__(
        self, x: Tensor, tol: float, tightening: float, joint: bool, has_slow_modes: bool
    ) -> None:
        self.tol, self.joint, self.next_check = tol, joint, 1
        self.tightening = tightening * (_SLOW_MODE_TIGHTENING if has_slow_modes else 1.0)
        self.rounding, self.earlier = _rounding(x), np.zeros((2, len(x)))

    def drop(self, done: np.ndarray) -> None:
        self.earlier = self.earlier[:, ~done]

    def judge(self, iteration: int, state: State, previous: State) -> Decision:
        step, energy, variance, noise, _ = _sums(state, previous, self.joint)
        finite, rounding = np.isfinite(step + variance + energy), self.rounding * energy
        settled = abs(variance - self.earlier[0]) <= self.tol * variance + rounding
        # A noise that began too low rises for some time before it moves the estimate.
        settled &= noise <= (1 + self.tol / 2) * self.earlier[1]
        small = step <= self.tol * self.tightening * variance + rounding
        self.earlier = np.stack([variance, noise])
        return Decision(finite, finite & settled & small & (self.tol > 0), ~finite)


def measured_variance(state: State) -> Tensor:
    """Σ x_var, (batch,), without the entries that A does not see and no iteration can improve."""
    if state.r_var.shape[-1] == 1:
        return state.x_var.sum(-1)
    return (state.x_var * (state.r_var < _UNSEEN * state.r_var.amin(-1, keepdim=True))).sum(-1)


def _rounding(x: Tensor) -> float:
    """The share of ‖x‖² by which rounding alone can move x."""
    return max(8 * torch.finfo(x.dtype).eps, 1e-13) ** 2


def _sums(state: State, previous: State, joint: bool) -> np.ndarray:
    """‖x − previous x‖², ‖x‖², Σ x_var, the least r_var and the previous Σ x_var, as (5, batch).

    If `joint`, they are totals over the batch.
    """
    step = state.x - previous.x
    if "damping" in state.params.layer:  # which shortens the steps, but not the way still to go
        step = step / state.params.layer["damping"]
    sums = [norm(step), norm(state.x), measured_variance(state), state.r_var.amin(-1)]
    sums.append(measured_variance(previous))
    values = torch.stack(torch.broadcast_tensors(*sums)).numpy(force=True).astype(np.float64)
    values[:2] **= 2
    if joint:
        values[:] = values.sum(1, keepdims=True)
    return values
