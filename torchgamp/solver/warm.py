"""Starting from an earlier estimate."""

from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.numerics import floored, mean_abs2, row_mean
from torchgamp.framing import Posed
from torchgamp.framing.frame import Reading
from torchgamp.layers import Guess, Layer, Parameters
from torchgamp.layers.symmetry import is_symmetric
from torchgamp.parameters import Domain, Role
from torchgamp.solver.result import Result

_X, _X_VAR = Role("start", Domain.ANY, power=1), Role("start", Domain.NON_NEGATIVE, power=2)
_MAX_MISFIT = 0.3  # the share of y's energy that a useful start may leave unexplained


def warm_guess(start: Any, layer: Layer, posed: Posed) -> Guess:
    """`start`, a `Result` or an estimate of x, in the layer's shapes and units."""
    problem, frame = posed.problem, posed.frame
    is_result = isinstance(start, Result)
    x = frame.inward(_X, _X.domain.checked(start.x if is_result else start, "start"), "entry")
    x = x.to(problem.y.dtype).expand(len(problem.y), problem.operator.n)
    symmetric = is_symmetric(layer.channel, problem, posed.params)
    if symmetric is not None and symmetric.any():
        x, misfit = _resized(x, layer, posed)
        usable = mean_abs2(x) > 0  # any start is better than none, and settles the sign
    else:
        v = problem.energy
        q, _ = layer.channel(
            problem.y, problem.operator.matvec(x), v, layer.channel.start(posed.params.channel, v)
        )
        misfit = mean_abs2(q) * v
        usable = misfit < _MAX_MISFIT
    # y may have changed since, and a variance too small for the residual would throw x away.
    x_var, params = floored(misfit * problem.signal_energy), {}
    if is_result:
        earlier = frame.inward(_X_VAR, start.x_var, "entry")
        x_var = torch.where(x_var > 100 * row_mean(earlier), x_var, earlier)
        for name, key in frame.names.items():
            if problem.em.updates(key) and name in start.params:
                role, value = frame.roles[key], start.params[name]
                reading: Reading = "signal" if value.ndim == start.status.ndim else "entry"
                value = frame.inward(role, value, reading)
                kept = role.shape is not None or getattr(problem.em, key[0]).is_pooled(key[1])
                params[key] = value if kept else row_mean(value)
    return Guess(x, x_var, Parameters.of(params), usable)


def _resized(x: Tensor, layer: Layer, posed: Posed) -> tuple[Tensor, Tensor]:
    """x at its likeliest size, and the share of z's energy that it leaves unexplained.

    A residual would not show that: under a wide belief, even the true z is pulled towards −z.
    """
    problem, channel = posed.problem, layer.channel
    z, energy = problem.operator.matvec(x), problem.energy
    params, whole = channel.start(posed.params.channel, energy), energy / floored(mean_abs2(z))
    choices = [
        (size, share * torch.ones_like(energy))
        for share in (1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 0.5, 0.7)
        for size in (torch.ones_like(energy), ((1 - share) * whole).sqrt())
    ]
    fits = [
        channel.log_normaliser(problem.y, size * z, share * energy, params).sum(-1)
        for size, share in choices
    ]
    best = torch.stack(fits).argmax(0)[None, :, None]
    size, share = (torch.stack(each).gather(0, best)[0] for each in zip(*choices, strict=True))
    return x * size, share
