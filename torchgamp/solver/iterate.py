"""The one loop: run a layer until each signal stops, and keep each signal's best estimate."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchgamp.layers import Problem, State
from torchgamp.result import Estimate, Status
from torchgamp.solver.stopping import Progress
from torchgamp.tensors import select_signals

# Called after each iteration with the positions of the running signals and their state.
Observer = Callable[[np.ndarray, State], None]


@dataclass
class Outcome:
    """The best estimates so far. Arrays are (batch,)."""

    estimate: Estimate
    status: np.ndarray
    iterations: np.ndarray
    nmse: np.ndarray  # expected

    @classmethod
    def unstarted(cls, start: Estimate) -> "Outcome":
        batch = len(start.x)
        status = np.full(batch, Status.OUT_OF_ITERATIONS.value)
        return cls(start, status, np.zeros(batch, dtype=np.int64), np.full(batch, np.inf))

    def keep(self, positions: np.ndarray, source: State | Estimate, chosen: np.ndarray) -> None:
        """Store the `chosen` rows of `source`, whose signals stand at `positions`."""
        new = estimate_of(source)
        if chosen.all() and len(chosen) == len(self.status):
            self.estimate = new
        elif chosen.any():
            new = select_signals(new, _indices(np.flatnonzero(chosen), new.x))
            self.estimate = overwritten(self.estimate, positions[chosen], new)


def iterate(
    step: Callable[[State, Problem], State],
    state: State,
    problem: Problem,
    max_iter: int,
    tol: float,
    patience: int | None = None,
    observe: Observer | None = None,
) -> Outcome:
    """Apply `step` up to `max_iter` times, dropping each signal from the batch when it stops.

    A signal whose error has not fallen for `patience` iterations counts as diverged.
    """
    batch, eps = len(state.x), torch.finfo(state.x.dtype).eps
    outcome = Outcome.unstarted(estimate_of(state))
    every = 2 if state.x.is_cpu else 4  # on a GPU each check also waits for the device
    running, best, best_at = np.arange(batch), np.full(batch, np.inf), np.zeros(batch)
    # Copying every improvement would cost as much as the iteration, so the best estimate is
    # left in `checked`, marked `unsaved`, and copied only if the next one is worse.
    checked, unsaved = state, np.zeros(batch, dtype=bool)
    scale, pace = None, np.zeros(batch)

    for iteration in range(1, max_iter + 1 if batch else 0):
        previous_x, state = state.x, step(state, problem)
        if observe is not None:
            observe(running, state)
        if iteration % every and iteration not in (1, max_iter):
            continue

        progress = Progress.measure(state, previous_x)
        error = progress.error
        scale = error + progress.energy if scale is None else scale
        if tol > 0:
            diverged = progress.has_diverged(scale)
            converged = progress.has_converged(tol, eps, pace) & ~diverged
            pace = progress.pace
            better = converged | (error < best)
        else:  # every iteration was asked for, so the latest finite one is the answer
            diverged = ~np.isfinite(error + progress.energy)
            converged, better = np.zeros_like(diverged), ~diverged
        if not better.all():
            outcome.keep(running, checked, unsaved & ~better)
            if patience is not None:
                diverged |= ~better & (iteration - best_at >= patience)
        checked, unsaved = state, better
        best[better], best_at[better] = error[better], iteration
        outcome.nmse[running[better]] = (error / (progress.energy + 1e-300))[better]

        done = converged | diverged | (iteration == max_iter)
        if not done.any() or (problem.em.couples_signals and not done.all()):
            continue
        outcome.keep(running, state, done & unsaved)
        outcome.status[running[converged]] = Status.CONVERGED
        outcome.status[running[diverged]] = Status.DIVERGED
        outcome.iterations[running[done]] = iteration
        if done.all():
            break
        rows = _indices(np.flatnonzero(~done), state.x)
        checked = state = select_signals(state, rows)
        problem = select_signals(problem, rows)
        running, best, best_at, unsaved, scale, pace = (
            array[~done] for array in (running, best, best_at, unsaved, scale, pace)
        )
    return outcome


def estimate_of(state: State | Estimate) -> Estimate:
    return Estimate(state.x, state.x_var, state.support, state.params)


def overwritten(old: Estimate, positions: np.ndarray, new: Estimate) -> Estimate:
    """`old` with its rows at `positions` replaced by those of `new`."""
    rows, batch = _indices(positions, old.x), len(old.x)

    def merge(whole: Tensor, part: Tensor) -> Tensor:
        if whole is part:  # a parameter that all signals share
            return whole
        width = max(whole.shape[1], part.shape[1])
        whole = whole.to(torch.promote_types(whole.dtype, part.dtype)).expand(batch, width)
        return whole.index_copy(0, rows, part.to(whole.dtype).expand(len(rows), width))

    params = old.params | {
        name: merge(old.params.get(name, part[:1]), part) for name, part in new.params.items()
    }
    return Estimate(
        merge(old.x, new.x), merge(old.x_var, new.x_var), merge(old.support, new.support), params
    )


def _indices(positions: np.ndarray, like: Tensor) -> Tensor:
    return torch.from_numpy(positions).to(like.device)
