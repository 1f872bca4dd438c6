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
from torchgamp.solver.outcome import BestStates, Outcome, chosen_rows
from torchgamp.solver.result import Status
from torchgamp.solver.steps import ReplayedSteps, Steps, can_replay
from torchgamp.solver.stopping import Descent, Stopping

# Called after each iteration with the positions of the running signals and their state.
Observer = Callable[[np.ndarray, State], None]

# A CPU takes a large batch in parts, whose memory is then reused instead of paged in again.
_ENTRIES_AT_ONCE = 2**19
_SIGNALS_AT_ONCE = 256  # at least, or each product would wait for the matrix
_WORTH_A_COPY = 0.9  # the share of the batch that is still live, below which the rest leaves it


class Limits(NamedTuple):
    """How a layer is run."""

    max_iter: int
    tol: float
    compile: bool
    history: bool = False  # the observer keeps each state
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
    batch, n = len(problem.y), problem.operator.n
    size = max(_ENTRIES_AT_ONCE // n, _SIGNALS_AT_ONCE if problem.operator.explicit else 1)
    parts = batch // size
    if parts < 2 or not problem.y.is_cpu or limits.history or problem.em.couples_signals():
        return _run_together(layer, problem, params, guess, limits, observe)
    return Outcome.joined(
        [
            _run_together(layer, *chosen_rows((problem, params, guess), chosen), limits, observe)
            for chosen in np.arange(batch) * parts // batch == np.arange(parts)[:, None]
        ]
    )


def _run_together(
    layer: Layer,
    problem: Problem,
    params: Parameters,
    guess: Guess | None,
    limits: Limits,
    observe: Observer,
) -> Outcome:
    state = layer.start(problem, params, guess)
    batch = len(state.x)
    status, iterations = np.full(batch, Status.OUT_OF_ITERATIONS.value), np.zeros(batch, dtype=int)
    names = np.full(batch, layer.name, dtype=object)
    if not batch:
        return Outcome(layer.finished(state), problem.energy, status, iterations, names)
    stopping, best = _stopping(layer, problem, state, limits), BestStates(state)
    if state.x.is_cpu:
        _keep_freed_memory()

    def steps_from(state: State, problem: Problem) -> Steps:
        step = compiled_step(layer, state, problem) if limits.compile else layer
        return Steps(step, state, problem)

    # `live` marks the signals of the running batch that have not finished.
    steps, running, live = steps_from(state, problem), np.arange(batch), np.ones(batch, dtype=bool)
    with ExitStack() as modes:
        modes.enter_context(np.errstate(all="ignore"))  # a diverging signal's sums overflow
        for iteration in range(1, limits.max_iter + 1):
            steps.advance()
            observe(running, steps.state)
            if iteration == 1:
                tracked = any(t.requires_grad for t in leaves(steps.state))
                replays = not (tracked or limits.history)
                if not (tracked or limits.compile):
                    modes.enter_context(torch.inference_mode())  # which is faster
            if iteration < min(stopping.next_check, limits.max_iter):
                continue

            state = steps.lasting_state()
            decision = stopping.judge(iteration, state, steps.previous)
            better, converged, diverged = (mask & live for mask in decision)
            done = converged | diverged | live & (iteration == limits.max_iter)
            best.update(running, state, better, done)
            if done.any():
                status[running[converged]] = Status.CONVERGED.value
                status[running[diverged]] = Status.DIVERGED.value
                iterations[running[done]], live = iteration, live & ~done
            if not (left := np.count_nonzero(live)):
                break
            if steps.resizable and left < len(live) * (1 if limits.history else _WORTH_A_COPY):
                steps = steps_from(*chosen_rows((state, steps.problem), live))
                stopping.drop(~live)
                best.drop(~live, steps.state)
                running, live = running[live], live[live]
            elif steps.resizable and replays and can_replay(layer, state, steps.problem):
                steps = ReplayedSteps(steps.step, state, steps.problem)
        state = best.gathered()
        log_evidence = layer.log_evidence(state, problem).nan_to_num(-np.inf, -np.inf, -np.inf)
    return Outcome(layer.finished(state), log_evidence, status, iterations, names)


def _stopping(layer: Layer, problem: Problem, state: State, limits: Limits) -> Stopping | Descent:
    joint, slow = problem.em.couples_signals(), layer.has_slow_modes(problem)
    if layer.descent:
        return Descent(state.x, limits.tol, layer.descent, joint, slow)
    shows_size = layer.channel.additive or layer.channel.phaseless
    return Stopping(state.x, limits.tol, limits.patience, joint, slow, shows_size, layer.blocks)


@functools.cache
def _keep_freed_memory() -> None:
    """Free one large block, after which glibc reuses smaller ones instead of returning them.

    It changes no result. Without it, page faults make a batch take a fifth longer.
    """
    torch.empty(30 << 20, dtype=torch.uint8, device="cpu")
