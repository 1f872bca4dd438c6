"""The exact posterior, where there are few enough supports to go through."""

import math

import torch

from torchgamp._utils.numerics import log_normal
from torchgamp._utils.tensors import in_double, map_tensors, match_precision
from torchgamp.layers import State
from torchgamp.solver.auto.models import Model
from torchgamp.solver.outcome import Outcome
from torchgamp.solver.sampling.enumeration import enumerate_supports

MAX_CASES = 2**14  # which take a few milliseconds
_CASES_AT_ONCE = 2**18
# Of y's energy. Cases differ in sums as large as its ratio to the noise, which must not round away.
_LEAST_NOISE = 1e-11


def enumerated(model: Model) -> Outcome | None:
    """None unless the noise is Gaussian, every parameter is given and the cases are few."""
    problem, params = model.problem, model.params
    batch, n = len(problem.y), problem.operator.n
    given = not (problem.em.prior.pools or problem.em.channel.pools)
    plain = model.channel.gaussian and model.refinable and model.prior.separable
    if n > math.log2(MAX_CASES + 1) or not (given and plain):
        return None
    y, prior = map_tensors(in_double, (problem.y, params.prior))
    mixture = model.prior.as_mixture(prior, problem.em.prior, y.is_complex())
    count = len(mixture.components.var)
    if (cases := (1 + count) ** n) > MAX_CASES:
        return None

    A = problem.operator.to_matrix(problem.energy).to(y.dtype)
    least = _LEAST_NOISE * problem.energy * problem.operator.m
    noise = in_double(params.channel["noise_var"]).maximum(least).expand(y.shape)
    activity = mixture.activity.expand(batch, n)
    tables = [table.expand(count, batch, n) for table in mixture.components]
    results = []
    for first in range(0, batch, size := _CASES_AT_ONCE // cases):
        rows = slice(first, first + size)
        some = A[rows] if A.ndim > 2 else A
        weighted = some.mH / noise[rows, None]
        gram, back = weighted @ some, (weighted @ y[rows, :, None])[..., 0]
        results.append(
            enumerate_supports(gram, back, activity[rows], *[t[:, rows] for t in tables])
        )
    x, x_var, support, log_ratio = (torch.cat(part) for part in zip(*results, strict=True))
    exact = x, x_var.clamp_min(0), support, (log_ratio + log_normal(y, noise).sum(-1))[:, None]
    x, x_var, support, log_evidence = (match_precision(t, problem.energy) for t in exact)
    state = State(x, x_var, support, x, x_var, params._replace(layer={}))
    return Outcome.converged(state, log_evidence, 1, "enumeration")
