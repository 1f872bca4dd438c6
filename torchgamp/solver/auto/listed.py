"""The posterior of a discrete x over a list of its likeliest values."""

import numpy as np
import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, floored, halves, least_noise, log_normal, row_mean
from torchgamp._utils.precision import without_tf32
from torchgamp._utils.tensors import at_once, map_tensors, on_host
from torchgamp.layers import State
from torchgamp.layers.evidence import PARAMETER_COST
from torchgamp.solver.auto.exact import MAX_CASES
from torchgamp.solver.auto.k_best import k_best
from torchgamp.solver.auto.models import Model
from torchgamp.solver.outcome import Outcome

MAX_ENTRIES = 64  # beyond which the right vector seldom stays on a short list
WIDTHS = (16, 128)
TAIL = 1e-4  # the weight of a list's worse half, above which it may lack vectors that matter
_ENTRIES_AT_ONCE = 2**18
# The search assumes this much less noise than the constellation could just bear.
_MARGIN = 6.0


def can_list(model: Model) -> bool:
    problem = model.problem
    plain = model.channel.gaussian and not (problem.em.prior.pools or problem.em.is_pooled())
    return model.prior.discrete and plain and problem.operator.n <= MAX_ENTRIES


def listed(model: Model) -> tuple[Outcome, np.ndarray]:
    """From lists that grow until they suffice, and the signals (batch,) whose longest did not."""
    cases = model.params.prior["points"].shape[-1] ** model.problem.operator.n
    outcome, short = _in_chunks(model, WIDTHS[0])
    for width in (*WIDTHS[1:], *[cases] * (cases <= MAX_CASES)):
        if short.any():
            positions = np.flatnonzero(short)
            new, short[positions] = _in_chunks(model.select(short), width)
            outcome = outcome.overwritten(positions, new)
    return outcome, short & (cases > MAX_CASES)


def _in_chunks(model: Model, width: int) -> tuple[Outcome, np.ndarray]:
    batch, n = len(model.problem.y), model.problem.operator.n
    y = model.problem.y
    chunks = np.arange(batch) // max(1, at_once(_ENTRIES_AT_ONCE, y) // (n * max(n, width)))
    results = [_posterior(model.select(chunks == i), width) for i in range(chunks[-1] + 1)]
    state, log_evidence, tail = map_tensors(lambda *parts: torch.cat(parts), *results)
    return Outcome.converged(state, log_evidence, 1, "k-best"), on_host(tail) > TAIL


def _posterior(model: Model, width: int) -> tuple[State, Tensor, Tensor]:
    problem, params = model.problem, model.params
    y, (batch, m), n = problem.y, problem.y.shape, problem.operator.n
    prior = model.prior.start(params.prior, problem.signal_energy, 1.0)
    points, log_shares = (t.expand(batch, -1) for t in model.prior.as_points(prior))
    A = problem.operator.to_matrix(problem.energy).to(y.dtype).expand(batch, m, n)
    rounding, given = least_noise(y.real) * problem.energy, "noise_var" not in problem.em.channel
    noise = params.channel["noise_var"].maximum(rounding) if given else rounding

    # Less noise than this would gain nothing, and make the Gaussian posterior singular.
    share = max(points.shape[-1] ** (-max(n / m, 1) / halves(y)) / _MARGIN, 1e-4)
    root = torch.maximum(noise, share * problem.energy).rsqrt()
    with without_tf32(y):
        found = k_best(A * root[..., None], y * root, points, log_shares, width)
    vectors, log_prior = (
        t[:, None].expand(-1, found.shape[1], -1).gather(2, found) for t in (points, log_shares)
    )

    with without_tf32(y):
        errors = y[:, None] - vectors @ A.mT
    left = row_mean(abs2(errors))
    noises = noise[:, None] if given else left.maximum(rounding[:, None])
    fits = log_normal(errors, noises).sum(-1) + log_prior.sum(-1)
    weights = fits.softmax(-1)[..., None]
    chances = weights.new_zeros(batch, n, points.shape[-1])
    chances = chances.scatter_add(2, found.mT, weights.mT.expand(-1, n, -1))

    x = (chances * points[:, None]).sum(-1)
    x_var = floored((chances * abs2(points[:, None] - x[..., None])).sum(-1))
    support = (chances * (points[:, None] != 0)).sum(-1).clamp_max(1)
    params = params.updated(prior, None if given else {"noise_var": (weights * noises).sum(1)})
    params = map_tensors(lambda t: t.expand(batch, *t.shape[1:]), params._replace(layer={}))
    # Judged by the noise that they leave, wrong vectors are all about as good as each other.
    rough = (log_prior.sum(-1) - halves(y) * m * left[..., 0].maximum(rounding).log()).softmax(-1)
    tail = torch.maximum(rough, weights[..., 0]).sort().values[:, : found.shape[1] // 2].sum(-1)
    state = State(x, x_var, support, x, x_var, params, None, chances)
    return state, fits.logsumexp(-1, True) - PARAMETER_COST * (not given), tail
