"""Starting from an earlier estimate."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchgamp.framing import Posed
from torchgamp.layers import Layer
from torchgamp.numerics import floored, mean_abs2, probes, sum_abs2
from torchgamp.parameters import Domain, Role
from torchgamp.result import Result

_X, _X_VAR = Role("start", Domain.ANY, power=1), Role("start", Domain.NON_NEGATIVE, power=2)


class Guess(NamedTuple):
    x: Tensor  # (batch or 1, n)
    x_var: Tensor


def warm_guess(start: Any, layer: Layer, posed: Posed) -> Guess:
    """`start`, a `Result` or an estimate of x, in the layer's shapes and units."""
    problem, frame = posed.problem, posed.frame
    is_result = isinstance(start, Result)
    x = frame.inward(_X, _X.domain.checked(start.x if is_result else start, "start"))
    x = x.to(problem.y.dtype).expand(len(problem.y), problem.operator.n)
    # y may have changed since, and a variance too small for the residual would throw x away.
    v = problem.energy
    params = layer.channel.start(posed.params, v)
    q, _ = layer.channel(problem.y, problem.operator.matvec(x), v, params)
    shown = floored(sum_abs2(q * v) / problem.squared_norm)
    if not is_result:
        return Guess(x, shown)
    x_var = frame.inward(_X_VAR, start.x_var)
    return Guess(x, torch.where(shown > 100 * x_var.mean(-1, keepdim=True), shown, x_var))


def shaken(x: Tensor) -> Guess:
    """A start as far from x as x is from zero, which still remembers x."""
    energy = floored(mean_abs2(x))
    return Guess(x + energy.sqrt() * probes(1, x.shape[-1], energy), energy)
