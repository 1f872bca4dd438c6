"""The one loop: run a layer until each signal stops, and keep each signal's best state."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import torch

from torchgamp._utils.tensors import leaves
from torchgamp.layers import Guess, Layer, Parameters, Problem, State
from torchgamp.solver.compiled import compiled_step
from torchgamp.solver.outcome import Outcome, chosen_rows, gathered
from torchgamp.solver.result import Status
from torchgamp.solver.stopping import Descent, Stopping

# Called after each iteration with the positions of the running signals and their state.
Observer = Callable[[np.ndarray, State], None]


class Limits(NamedTuple):
    """How a layer is run."""

    max_iter: int
    tol: float
    compile: bool
    patience: float = np.inf  # iterations without progress, after which a signal has diverged


def run(
    layer: Layer,
    problem: Problem,
    params: Parameters,
    guess: Guess | None,
    limits: Limits,
    observe: Observer,
) -> Outcome:
    """Iterate `layer` on a problem that it has prepared, and score where each signal ends."""
    state = layer.start(problem, params, guess)
    batch = len(state.x)
    status, iterations = np.full(batch, Status.OUT_OF_ITERATIONS.value), np.zeros(batch, dtype=int)
    names = np.full(batch, layer.name, dtype=object)
    if not batch:
        return Outcome(layer.finished(state), problem.energy, status, iterations, names)
    step = functools.partial(compiled_step, layer) if limits.compile else layer
    stopping = _stopping(layer, problem, state, limits)

    if state.x.is_cpu:
        _keep_freed_memory()
    running, current = np.arange(batch), problem
    # Copying every improvement would cost as much as the iteration, so the best state is left
    # in `checked`, marked `unsaved`, and copied only if the next one is worse.
    checked, unsaved = state, np.ones(batch, dtype=bool)
    saved: list[tuple[np.ndarray, State]] = []

    def save(source: State, chosen: np.ndarray) -> None:
        if chosen.any():
            saved.append((running[chosen], chosen_rows(source, chosen)))
        if sum(len(rows) for rows, _ in saved) > 3 * batch:
            rows = np.unique(np.concatenate([rows for rows, _ in saved]))
            saved[:] = [(rows, gathered([(rows.searchsorted(r), piece) for r, piece in saved]))]

    with ExitStack() as modes:
        modes.enter_context(np.errstate(all="ignore"))  # a diverging signal's sums overflow
        for iteration in range(1, limits.max_iter + 1):
            previous_x, state = state.x, step(state, current)
            observe(running, state)
            if iteration == 1 and not (
                limits.compile or any(t.requires_grad for t in leaves(state))
            ):
                modes.enter_context(torch.inference_mode())  # which is faster
            if iteration < min(stopping.next_check, limits.max_iter):
                continue

            better, converged, diverged = stopping.judge(iteration, state, previous_x)
            save(checked, unsaved & ~better)
            checked, unsaved = state, better
            done = converged | diverged | (iteration == limits.max_iter)
            if not done.any():
                continue
            save(state, done & unsaved)
            status[running[converged]], status[running[diverged]] = (
                Status.CONVERGED,
                Status.DIVERGED,
            )
            iterations[running[done]] = iteration
            if done.all():
                break
            state, current = chosen_rows((state, current), ~done)
            checked, running, unsaved = state, running[~done], unsaved[~done]
            stopping.drop(done)
        best = gathered(saved)
        log_evidence = layer.log_evidence(best, problem).nan_to_num(-np.inf, -np.inf, -np.inf)
    return Outcome(layer.finished(best), log_evidence, status, iterations, names)


def _stopping(layer: Layer, problem: Problem, state: State, limits: Limits) -> Stopping | Descent:
    joint = problem.em.couples_signals()
    if layer.reweights:
        return Descent(state.x, limits.tol, joint)
    slow, shows_size = (
        layer.has_slow_modes(problem),
        layer.channel.additive or layer.channel.phaseless,
    )
    return Stopping(state.x, limits.tol, limits.patience, joint, slow, shows_size)


@functools.cache
def _keep_freed_memory() -> None:
    """Free one large block, after which glibc reuses smaller ones instead of returning them.

    It changes no result. Without it, page faults make a batch take a fifth longer.
    """
    torch.empty(30 << 20, dtype=torch.uint8, device="cpu")
