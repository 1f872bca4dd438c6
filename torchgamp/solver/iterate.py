"""The one loop: run a layer until each signal stops, and keep each signal's best estimate."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchgamp.layers import Problem, State
from torchgamp.result import Estimate, Status
from torchgamp.solver.stopping import Referee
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


@np.errstate(all="ignore")  # a diverging signal's sums overflow, which the referee expects
def iterate(
    step: Callable[[State, Problem], State],
    state: State,
    problem: Problem,
    max_iter: int,
    referee: Referee,
    observe: Observer,
) -> Outcome:
    """Apply `step` up to `max_iter` times, dropping each signal from the batch when it stops."""
    outcome, running = Outcome.unstarted(estimate_of(state)), np.arange(len(state.x))
    # Copying every improvement would cost as much as the iteration, so the best estimate is
    # left in `checked`, marked `unsaved`, and copied only if the next one is worse.
    checked, unsaved = state, np.zeros(len(running), dtype=bool)
    if state.x.is_cpu:
        _keep_freed_memory()

    for iteration in range(1, max_iter + 1):
        previous_x, state = state.x, step(state, problem)
        observe(running, state)
        if iteration < min(referee.next_check, max_iter):
            continue

        better, converged, diverged, nmse = referee.judge(iteration, state, previous_x)
        if not better.all():
            outcome.keep(running, checked, unsaved & ~better)
        checked, unsaved = state, better
        outcome.nmse[running[better]] = nmse[better]

        done = converged | diverged | (iteration == max_iter)
        if not done.any():
            continue
        outcome.keep(running, state, done & unsaved)
        outcome.status[running[converged]] = Status.CONVERGED
        outcome.status[running[diverged]] = Status.DIVERGED
        outcome.iterations[running[done]] = iteration
        if done.all():
            break
        rows = _indices(np.flatnonzero(~done), state.x)
        checked = state = select_signals(state, rows)
        problem, running, unsaved = select_signals(problem, rows), running[~done], unsaved[~done]
        referee.drop(done)
    return outcome


@functools.cache
def _keep_freed_memory() -> None:
    """Free one large block, which makes glibc reuse smaller ones instead of unmapping them.

    Otherwise each iteration of a batch spends a tenth of its time on page faults.
    """
    torch.empty(30 << 20, dtype=torch.uint8, device="cpu")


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
