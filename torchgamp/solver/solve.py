"""`solve`: the options, and what the user is told."""

import functools
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from torchgamp._utils.precision import without_autocast
from torchgamp._utils.progress import progress_bar
from torchgamp._utils.tensors import map_tensors
from torchgamp.channels import AWGN, Channel
from torchgamp.framing import Posed, pose
from torchgamp.layers import Layer, State, Variance, make_layer
from torchgamp.layers.pnp import needs_admm
from torchgamp.priors import BernoulliGauss, Prior
from torchgamp.solver.auto import search
from torchgamp.solver.iterate import Limits, run
from torchgamp.solver.observers import Recorder
from torchgamp.solver.outcome import Outcome
from torchgamp.solver.result import ConvergenceWarning, Result, Status
from torchgamp.solver.warm import warm_guess


def solve(
    y: Any,
    A: Any,
    prior: Prior | None = None,
    channel: Channel | None = None,
    *,
    algorithm: str | Layer = "auto",
    variance: Variance = "uniform",
    damping: Any = None,
    blocks: int | None = None,
    real: bool = False,
    max_iter: int = 500,
    tol: float = 0.08,
    params: Mapping[str, Any] | None = None,
    start: Any = None,
    history: bool = False,
    progress: bool | float = False,
    compile: bool = False,
) -> Result:
    """Estimate x (..., n) from y (..., m) and A: (m, n), (..., m, n) or an operator.

    Args:
        prior, channel: default to `BernoulliGauss()` and `AWGN()`, all estimated by EM.
        algorithm: "auto", "gamp", "vamp", "sbl", "amp", "irls" or a `Layer`.
        variance: "uniform", or "entry" for one variance per entry.
        damping: the share of each new message that is kept, in (0, 1].
        blocks: of rows, after each of which GAMP denoises. "auto" chooses them for a large A.
        real: x is real although y or A is complex.
        max_iter: the limit for each algorithm that is tried.
        tol: a signal stops once its squared step is below `tol` times its expected squared
            error. 0 runs exactly `max_iter` iterations.
        params: values to fix for this call, by name.
        start: a warm start, either an earlier `Result` or an estimate of x.
        history: keep every iterate in `Result.history`.
        progress: show a progress bar; a number delays it by that many seconds.
        compile: fuse the layer with `torch.compile`, which takes seconds on the first calls.
    """
    _check_limits(max_iter, tol)
    automatic, limits = algorithm == "auto", Limits(max_iter, tol, compile, history)
    if isinstance(algorithm, str):
        prior = _default(BernoulliGauss) if prior is None else prior
        channel = _default(AWGN) if channel is None else channel
    options = {"prior": prior, "channel": channel, "variance": variance, "damping": damping}
    layer = make_layer(algorithm, blocks, **options)
    posed = pose(layer, y, A, real, params)
    if algorithm in ("auto", "vamp") and blocks is None and needs_admm(layer, posed.problem):
        layer = make_layer("pnp", **options)
        posed = pose(layer, y, A, real, params)
    with without_autocast(posed.problem.y), progress_bar("solve", progress) as tick:
        recorder = Recorder(len(posed.problem.y), history, tick)
        guess = None if start is None else warm_guess(start, layer, posed)
        if automatic and len(posed.problem.y) and not layer.descent:
            outcome = search(layer, posed, guess, limits, recorder.see, blocks)
        else:
            problem = layer.prepare(posed.problem)
            outcome = run(layer, problem, posed.params, guess, limits, recorder.see)
    _warn_of_failures(outcome.status, automatic, tol)
    return _result(outcome, recorder.steps, layer, posed)


@functools.cache
def _default(kind: type) -> Any:
    """Solving changes no part, and building one takes as long as an iteration."""
    with torch.inference_mode(False):
        return kind()


def _result(outcome: Outcome, steps: list[State] | None, layer: Layer, posed: Posed) -> Result:
    frame = posed.frame

    def with_corrections(state: State) -> State:
        return state._replace(params=state.params._replace(layer=posed.params.layer))

    rows = 0 if layer.channel.discrete else posed.problem.measurements()
    log_evidence = frame.log_density(outcome.log_evidence, rows)
    # Tensors made in inference mode could not take part in the user's later gradients.
    estimate = map_tensors(
        lambda t: t.clone() if t.is_inference() else t,
        frame.outward(with_corrections(outcome.state)),
    )
    status, iterations = (
        torch.from_numpy(array).to(log_evidence.device).reshape(frame.batch)
        for array in (outcome.status, outcome.iterations)
    )
    history = frame.outward_each(list(map(with_corrections, steps))) if steps else None
    algorithm = outcome.algorithm.reshape(frame.batch).tolist()
    chances = outcome.state.probabilities
    chances = None if chances is None else frame.by_point(chances.clone())
    return Result(*estimate, status, iterations, algorithm, log_evidence, history, chances)


def _check_limits(max_iter: int, tol: float) -> None:
    if not isinstance(max_iter, int | np.integer) or max_iter < 1:
        raise ValueError(f"max_iter must be a whole number from 1 up, not {max_iter!r}")
    if not tol >= 0:
        raise ValueError(f"tol must be zero or positive, not {tol!r}")


def _warn_of_failures(status: np.ndarray, automatic: bool, tol: float) -> None:
    diverged = int((status == Status.DIVERGED).sum())
    unfinished = int((status == Status.OUT_OF_ITERATIONS).sum()) if tol > 0 else 0
    if not diverged + unfinished:
        return
    if not automatic:
        advice = "Try algorithm='auto', or damping=0.5" if diverged else "Try a larger max_iter"
    else:
        advice = "x may be too dense for so few measurements: try more of them, a prior or "
        advice += "channel that fits better" + (", or a larger max_iter" if unfinished else "")
    warnings.warn(
        f"{diverged + unfinished} of {len(status)} signals did not converge ({diverged} diverged, "
        f"{unfinished} ran out of iterations) and hold their best estimate. {advice}.",
        ConvergenceWarning,
        stacklevel=3,
    )
