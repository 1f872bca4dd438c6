"""`solve`: the options, and what the user is told."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from torchgamp.channels import Channel, Likelihood
from torchgamp.framing import pose
from torchgamp.layers import LAYERS, Variance
from torchgamp.operators import Functions, as_operator
from torchgamp.priors import Denoiser, Prior
from torchgamp.result import ConvergenceWarning, Result, Status
from torchgamp.solver.ladder import Ladder, Limits
from torchgamp.solver.observers import Watcher
from torchgamp.solver.plan import Attempt, attempts
from torchgamp.solver.warm import warm_guess
from torchgamp.tensors import without_autocast


def solve(
    y: Any,
    A: Any,
    prior: Prior | None = None,
    channel: Channel | None = None,
    *,
    algorithm: str = "auto",
    variance: Variance = "uniform",
    damping: Any = None,
    real: bool = False,
    max_iter: int = 500,
    tol: float = 0.04,
    params: Mapping[str, Any] | None = None,
    start: Any = None,
    history: bool = False,
    progress: bool = False,
    compile: bool = False,
) -> Result:
    """Estimate x (..., n) from y (..., m) and A: (m, n), (..., m, n) or an operator.

    Args:
        prior, channel: default to `BernoulliGauss()` and `AWGN()`, all estimated by EM.
        algorithm: "auto", "gamp", "vamp" or "amp".
        variance: "uniform", or "entry" for one variance per entry.
        damping: the share of each new message that is kept, in (0, 1].
        real: x is real although y or A is complex.
        max_iter: the limit for each algorithm that is tried.
        tol: a signal stops once its squared step is below `tol` times its expected squared
            error. 0 runs exactly `max_iter` iterations.
        params: values to fix for this call, by name.
        start: a warm start, either an earlier `Result` or an estimate of x.
        history: keep every iterate in `Result.history`.
        progress: show a progress bar.
        compile: fuse the layer with `torch.compile`, which takes seconds on the first calls.
    """
    _check_options(algorithm, max_iter, tol)
    first = LAYERS["gamp" if algorithm == "auto" else algorithm]
    layer = first(prior, channel, variance=variance, damping=damping)
    operator = as_operator(A, y)
    may_need_grad = _may_need_grad([layer, operator], [y, start, *(params or {}).values()])

    owner = operator if isinstance(A, list | tuple) else A
    watcher = Watcher(history, progress)
    with torch.inference_mode(not may_need_grad):
        posed = pose(layer, y, operator, real, params)
        with without_autocast(posed.problem.y):
            guess = None if start is None else warm_guess(start, layer, posed)
            plan: Iterable[Attempt] = [Attempt(algorithm, variance, supervised=False)]
            if algorithm == "auto":
                plan = attempts(posed.problem, variance, owner)
            ladder = Ladder(layer, posed, guess, owner, watcher)
            ladder.climb(plan, Limits(max_iter, tol, compile))
    _warn_of_failures(ladder.outcome.status, algorithm, tol)
    return ladder.result()


def _may_need_grad(modules: list[nn.Module], inputs: list[Any]) -> bool:
    """False only if no gradient can be wanted, which allows the faster inference mode."""
    if not torch.is_grad_enabled():
        return False
    for module in (part for whole in modules for part in whole.modules()):
        is_ours = type(module).__module__.startswith("torchgamp.")
        if not is_ours or isinstance(module, Functions | Denoiser | Likelihood):
            return True  # the user's code may close over anything
        inputs += [*module._parameters.values(), *module._buffers.values()]
    return any(getattr(value, "requires_grad", False) for value in inputs)


def _check_options(algorithm: str, max_iter: int, tol: float) -> None:
    if algorithm != "auto" and algorithm not in LAYERS:
        raise ValueError(f"algorithm must be one of {['auto', *LAYERS]}, not {algorithm!r}")
    if not isinstance(max_iter, int | np.integer) or max_iter < 1:
        raise ValueError(f"max_iter must be a whole number from 1 up, not {max_iter!r}")
    if not tol >= 0:
        raise ValueError(f"tol must be zero or positive, not {tol!r}")


def _warn_of_failures(status: np.ndarray, algorithm: str, tol: float) -> None:
    diverged = int((status == Status.DIVERGED).sum())
    unfinished = int((status == Status.OUT_OF_ITERATIONS).sum()) if tol > 0 else 0
    if not diverged + unfinished:
        return
    if algorithm != "auto":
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
