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
    misfit = _misfit(x, layer, posed)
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
    # Where y hides the sign of z, any start that explains some of it is better than none.
    symmetric = is_symmetric(layer.channel, problem, posed.params)
    usable = misfit < (_MAX_MISFIT if symmetric is None else torch.where(symmetric, 1, _MAX_MISFIT))
    return Guess(x, x_var, Parameters.of(params), usable & (mean_abs2(x) > 0))


def _misfit(x: Tensor, layer: Layer, posed: Posed) -> Tensor:
    """The share of z's energy that x leaves unexplained, (batch, 1)."""
    problem, channel = posed.problem, layer.channel
    z, energy = problem.operator.matvec(x), problem.energy
    params = channel.start(posed.params.channel, energy)
    if not channel.may_be_symmetric:
        q, _ = channel(problem.y, z, energy, params)
        return mean_abs2(q) * energy
    # Under a wide belief both signs stay likely, and even the true z would seem to be pulled.
    shares = torch.logspace(-4, 0, 13, dtype=energy.dtype, device=energy.device)
    fits = [channel.log_normaliser(problem.y, z, s * energy, params).sum(-1) for s in shares]
    return shares[torch.stack(fits).argmax(0), None]
