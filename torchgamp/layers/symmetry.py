"""Getting away from x = 0, which is a fixed point if y does not tell z from −z."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, floored, mean_abs2, probes, row_mean
from torchgamp.channels import Channel
from torchgamp.layers.state import Guess, Parameters, Problem
from torchgamp.parameters import Params

_POWER_STEPS = 30
OVERLAP = 0.3  # the share of z's energy that a start claims to explain
_SHIFT = 2.0  # the floor under the weights; adding it keeps the wanted eigenvalue the largest


def is_symmetric(channel: Channel, problem: Problem, params: Parameters) -> Tensor | None:
    """Whether y pulls z = 0 nowhere, (batch, 1); None if the channel rules that out."""
    if not channel.may_be_symmetric:
        return None
    o, energy = problem.y.new_zeros(len(problem.y), problem.operator.m), problem.energy
    q, _ = channel(problem.y, o, energy, channel.start(params.channel, energy))
    return mean_abs2(q) * energy < torch.finfo(q.dtype).eps


def positive_on_average(u: Tensor, q: Tensor, v: Tensor, channel: Channel) -> Tensor:
    """u, raised where doubt about the signs takes its mean far below that of |q|², which it equals
    in theory. The floor stays below 1/v, or a wrong x would be trusted for its large residual.
    """
    if not channel.may_be_symmetric:
        return u
    least = (row_mean(abs2(q) * v) / 2).clamp_max(0.1)
    return u + (least - row_mean(u * v)).clamp_min(0) / floored(v)


def spectral_guess(
    channel: Channel,
    problem: Problem,
    params: Params,
    invert: Callable[[Tensor], Tensor],
    seed: int,
) -> Guess:
    """The x along which large measurements agree, by power iteration. `invert` roughly undoes A."""
    operator, weights = problem.operator, _weights(channel, problem, params, row_gains(problem))
    signs = probes(2 * seed + 2, operator.n, weights)[-2:]
    x = (torch.complex(*signs) if problem.y.is_complex() else signs[0]).expand(len(weights), -1)
    for _ in range(_POWER_STEPS):
        x = torch.add(invert(weights * operator.matvec(x)), x, alpha=_SHIFT)
        x = torch.nn.functional.normalize(x.unflatten(-1, (operator.vectors, -1)), dim=-1).flatten(
            1
        )
    return _guess(x, problem)


def column_guess(channel: Channel, problem: Problem, params: Params, rank: int) -> Guess:
    """One entry, whose column is the `rank`-th in being large where the measurements are."""
    squared, gains = problem.operator.squared(), row_gains(problem)
    assert squared is not None
    weights = _weights(channel, problem, params, gains)
    seen = floored(squared.rmatvec(torch.ones_like(weights) / gains))
    scores = squared.rmatvec((weights - row_mean(weights)) / gains) / seen
    scores = scores.unflatten(-1, (squared.vectors, -1))
    entries = scores.topk(min(rank + 1, scores.shape[-1])).indices[..., -1:]
    return _guess(
        torch.zeros_like(scores).scatter(-1, entries, 1).flatten(1).to(problem.y), problem
    )


def row_gains(problem: Problem) -> Tensor:
    """The squared norms of the rows over their mean, (·, m), or 1 where they are not at hand."""
    operator = problem.operator
    if not operator.explicit or (squared := operator.squared()) is None:
        return torch.ones_like(problem.energy)
    gains = squared.matvec(operator.for_each_map(problem.energy.new_ones(1, operator.n))[0])
    return torch.where(gains > 0, gains / row_mean(gains), 1)


def _weights(channel: Channel, problem: Problem, params: Params, gains: Tensor) -> Tensor:
    """1 − E|z|²/E[|z|² given y], the weight of each measurement that suits a spectral start."""
    o = problem.y.new_zeros(len(problem.y), problem.operator.m)
    _, u = channel(problem.y, o, problem.energy * gains, params)
    return (1 - 1 / floored(1 - u * problem.energy * gains)).clamp_min(-_SHIFT)


def _guess(x: Tensor, problem: Problem) -> Guess:
    size = (OVERLAP * problem.energy / floored(mean_abs2(problem.operator.matvec(x)))).sqrt()
    x_var, usable = (1 - OVERLAP) * problem.signal_energy, torch.ones_like(size, dtype=torch.bool)
    return Guess(x * size, x_var, Parameters({}, {}, {}), usable)
