"""Getting away from x = 0, which is a fixed point if y does not tell z from −z."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchgamp._utils.numerics import floored, mean_abs2, probes, row_mean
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
    q, _ = _at_zero(channel, problem, channel.start(params.channel, problem.energy))
    return mean_abs2(q) * problem.energy < torch.finfo(q.dtype).eps


def positive_on_average(u: Tensor, q: Tensor, v: Tensor, channel: Channel) -> Tensor:
    """u, raised where doubt about the signs takes its mean far below that of |q|², which it equals
    in theory. The floor stays below 1/v, or a wrong x would be trusted for its large residual.
    """
    if not channel.may_be_symmetric:
        return u
    least = torch.minimum(mean_abs2(q) / 2, 0.1 / floored(row_mean(v)))
    return u + (least - row_mean(u)).clamp_min(0)


def spectral_guess(
    channel: Channel,
    problem: Problem,
    params: Params,
    invert: Callable[[Tensor], Tensor],
    seed: int,
) -> Guess:
    """The x along which large measurements agree, by power iteration. `invert` roughly undoes A."""
    operator, weights = problem.operator, _weights(channel, problem, params)
    signs = probes(2 * seed + 2, operator.n, weights)[-2:]
    x = (torch.complex(*signs) if problem.y.is_complex() else signs[0]).expand(len(weights), -1)
    for _ in range(_POWER_STEPS):
        x = torch.add(invert(weights * operator.matvec(x)), x, alpha=_SHIFT)
        x = x / floored(mean_abs2(x)).sqrt()
    return _guess(x, problem)


def column_guess(channel: Channel, problem: Problem, params: Params, rank: int) -> Guess:
    """One entry, whose column is the `rank`-th in being large where the measurements are."""
    squared, weights = problem.operator.squared(), _weights(channel, problem, params)
    assert squared is not None
    scores = squared.rmatvec(weights - row_mean(weights)) / floored(
        squared.rmatvec(torch.ones_like(weights))
    )
    entry = scores.topk(min(rank + 1, squared.n)).indices[:, -1]
    return _guess(torch.nn.functional.one_hot(entry, squared.n).to(problem.y.dtype), problem)


def _weights(channel: Channel, problem: Problem, params: Params) -> Tensor:
    """1 − E|z|²/E[|z|² given y], which weighs measurements best (Luo, Alghamdi and Lu)."""
    _, u = _at_zero(channel, problem, params)
    return (1 - 1 / floored(1 - u * problem.energy)).clamp_min(-_SHIFT)


def _guess(x: Tensor, problem: Problem) -> Guess:
    size = (OVERLAP * problem.energy / floored(mean_abs2(problem.operator.matvec(x)))).sqrt()
    x_var, usable = (1 - OVERLAP) * problem.signal_energy, torch.ones_like(size, dtype=torch.bool)
    return Guess(x * size, x_var, Parameters({}, {}, {}), usable)


def _at_zero(channel: Channel, problem: Problem, params: Params) -> tuple[Tensor, Tensor]:
    o = problem.y.new_zeros(len(problem.y), problem.operator.m)
    return channel(problem.y, o, problem.energy, params)
