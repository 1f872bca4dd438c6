"""Where message passing cannot be trusted: the exact posterior, or samples from it."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, floored, least_noise, log_normal
from torchgamp._utils.tensors import map_tensors, match_precision, working_dtype
from torchgamp.layers import Parameters, State
from torchgamp.layers.evidence import PARAMETER_COST
from torchgamp.operators import Operator
from torchgamp.solver.auto.models import Model
from torchgamp.solver.outcome import Outcome, chosen_rows
from torchgamp.solver.result import Status
from torchgamp.solver.sampling.enumeration import enumerate_supports
from torchgamp.solver.sampling.neighbourhood import local_posterior

MAX_CASES = 2**14  # supports that are enumerated, in about 2 ms
# The factor by which the exact variance on a support may exceed what message passing found. Beyond
# it, the columns depend on each other in ways that single swaps do not explore.
CLEAR = 4.0
MAX_WORK = 2**25  # k²·n, the cost of one regression, up to which sampling takes seconds


def enumerated(model: Model) -> Outcome | None:
    """The exact posterior, if every parameter is given and there are few supports."""
    problem, params = model.problem, model.params
    batch, n = len(problem.y), problem.operator.n
    given = not (problem.em.prior.pools or problem.em.channel.pools)
    if n > math.log2(MAX_CASES + 1) or not (given and model.channel.gaussian and model.refinable):
        return None
    mixture = model.prior.as_mixture(
        map_tensors(_double, params.prior), problem.em.prior, problem.y.is_complex()
    )
    if (1 + len(mixture.components.var)) ** n > MAX_CASES:
        return None
    y = _double(problem.y)
    A = problem.operator.to_matrix(problem.energy).to(y.dtype)
    # Cases differ in sums as large as y's energy over the noise, which must not round away.
    noise = (
        params.channel["noise_var"]
        .double()
        .maximum(1e-11 * problem.energy * problem.operator.m)
        .expand(y.shape)
    )
    tables = [t.expand(len(mixture.components.var), batch, n) for t in mixture.components]
    results = []
    for rows in torch.arange(batch).split(max(1, 2**18 // (1 + len(tables[0])) ** n)):
        some = A[rows] if A.ndim > 2 else A
        weighted = some.mH / noise[rows, None]
        arguments = (
            weighted @ some,
            (weighted @ y[rows, :, None])[..., 0],
            mixture.activity.expand(batch, n)[rows],
        )
        results.append(enumerate_supports(*arguments, *[t[:, rows] for t in tables]))
    x, x_var, support, log_ratio = (torch.cat(part) for part in zip(*results, strict=True))
    log_evidence = (log_ratio + log_normal(y, noise).sum(-1))[:, None]
    x, x_var, support, log_evidence = (
        match_precision(t, problem.energy) for t in (x, x_var.clamp_min(0), support, log_evidence)
    )
    state = State(x, x_var, support, x, x_var, params._replace(layer={}))
    return Outcome(
        state,
        log_evidence,
        np.full(batch, Status.CONVERGED.value),
        np.ones(batch, dtype=int),
        np.full(batch, "enumeration", dtype=object),
    )


def polished(model: Model, outcome: Outcome) -> tuple[Outcome | None, bool]:
    """The posterior around the likeliest support near that of one signal's `outcome`, if there
    is one, and whether it confirms that outcome, so that sampling would add little.
    """
    problem, state = model.problem, outcome.state
    y, precision = map(_double, _gaussian_measurements(model, state))
    root = precision[0].sqrt()
    A = problem.operator.to_matrix(problem.energy).reshape(problem.operator.m, -1).to(y.dtype)
    mixture = model.prior.as_mixture(state.params.prior, problem.em.prior, y.is_complex())
    share, means, variances = map(_double, mixture.components)
    x, mean = _double(state.x), (share * means).sum(0)
    var = (share * (variances + abs2(means - mean))).sum(0)
    if mixture.shapes:  # a slab of unknown scale must not shrink an entry far beyond it
        var = torch.maximum(var, abs2(x - mean) / 9)
    priors = (mixture.activity.double().logit().clamp(-700, 700), mean.to(y.dtype), var)
    active = (state.support[0] > 0.5).nonzero()[:, 0]
    if not 0 < len(active) < problem.operator.m:
        return None, False
    local = local_posterior(
        A * root[:, None], y[0] * root, active, *[t.expand_as(x)[0] for t in priors]
    )
    if local is None:
        return None, False
    x, x_var, support = (match_precision(t[None], state.x_var) for t in local[:3])
    x = x.clamp_min(0) if model.prior.non_negative else x
    log_evidence = outcome.log_evidence
    if model.channel.gaussian:
        scales = log_normal(torch.zeros_like(y), 1 / floored(precision)) * (precision > 0)
        fitted = PARAMETER_COST * sum(len(em.pools) for em in problem.em)
        log_evidence = (local.log_evidence + scales.sum() - fitted).to(x_var).view(1, 1)
    is_clear = local.settled_var.sum() < CLEAR * state.x_var.sum()
    state = state._replace(x=x, x_var=x_var, support=support)
    new = Outcome(
        state,
        log_evidence,
        np.full(1, Status.CONVERGED.value),
        np.ones(1, dtype=int),
        outcome.algorithm,
    )
    return new, bool(is_clear)


def _gaussian_measurements(model: Model, state: State) -> tuple[Tensor, Tensor]:
    """The y and the precisions, each (1, m), that say the same as the channel does near `state`."""
    problem, params = model.problem, state.params.channel
    rounding = least_noise(state.x_var) * problem.energy
    if model.channel.gaussian:
        noise = params["noise_var"].maximum(rounding)
        return problem.y, noise.reciprocal().expand(problem.y.shape)
    z, operator = problem.operator.matvec(state.x), problem.operator
    v = (
        state.x_var.sum(-1, keepdim=True) * problem.squared_norm / (operator.m * operator.n)
        + rounding
    )
    q = torch.zeros_like(z)
    for _ in range(8):
        o = z - v * q
        q, u = model.channel(problem.y, o, v, params)
    u = u.expand(z.shape).clamp_min(1e-6 * u.amax())
    return o + q / u, u / (1 - u * v).clamp_min(1e-3)


def can_sample(operator: Operator, active: np.ndarray) -> np.ndarray:
    """Whether supports with about `active` entries are affordable."""
    most = _most_active(operator)
    return (active < most) | (most > min(operator.m, operator.n - 1))


def _most_active(operator: Operator) -> int:
    """The largest support that is sampled."""
    return min(operator.n, operator.m + 1, int((MAX_WORK / operator.n) ** 0.5))


def sampled(
    model: Model, chosen: np.ndarray, best: State, runs: list[tuple[np.ndarray, State]]
) -> Iterator[tuple[np.ndarray, Outcome]]:
    """Sample for the `chosen` signals, some at a time, from their `best` state and other `runs`."""
    from torchgamp.solver.sampling.sampler import Sampler  # and SciPy, which is slow to import

    operator, positions = model.problem.operator, np.flatnonzero(chosen)
    most = _most_active(operator)
    size = 1 if operator.batch_shape else max(1, 2**18 // (operator.n * min(most, 32)))
    for first in range(0, len(positions), size):
        group = positions[first : first + size]
        marked = np.isin(np.arange(len(chosen)), group)
        some, fitted = model.select(marked), chosen_rows(best, marked)
        starts = [[(fitted.x[i], fitted.support[i])] for i in range(len(group))]
        for taken, state in runs:
            for row, position in enumerate(np.flatnonzero(taken)):
                if marked[position]:
                    starts[group.searchsorted(position)].append((state.x[row], state.support[row]))
        given = Parameters.of(
            {k: v for k, v in some.params.items() if not some.problem.em.updates(k)}
        )
        sampler = Sampler(some.prior, some.channel, some.problem, fitted.params.updated(*given))
        state, log_evidence, rounds = sampler.run(starts, most)
        status, names = (
            np.full(len(group), Status.CONVERGED.value),
            np.full(len(group), "sampling", dtype=object),
        )
        yield marked, Outcome(some.refitted(state), log_evidence, status, rounds, names)


def _double(x: Tensor) -> Tensor:
    return x.to(working_dtype(x.dtype, torch.float64))
