"""Any real separable channel, by quadrature."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchgamp._utils.numerics import floored
from torchgamp._utils.tensors import can_inspect
from torchgamp.channels.base import Channel
from torchgamp.parameters import Params

_REACH, _NODES = 6.0, 25  # the grid, in standard deviations
_ROUNDS = 6


class Likelihood(Channel):
    """`log_prob(y, z)` is log p(y | z) up to a constant, entry by entry.

    It gets float64 tensors that broadcast, with the measurements last. NaN counts as impossible.
    """

    scalable = additive = False
    supports_complex, calls_user_code = False, True

    def __init__(self, log_prob: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        if not callable(log_prob):
            raise TypeError(f"log_prob must be a function of (y, z), not {log_prob!r}")
        self.log_prob = log_prob

    @torch.no_grad()
    def energy(self, y: Tensor) -> Tensor:
        """The likeliest variance of a zero-mean normal z, from a coarse search."""
        sizes = torch.logspace(-4, 4, 41, dtype=torch.float64, device=y.device)
        z = torch.cat([-sizes, sizes])[:, None, None]
        log_prob = self._log_prob(y, z)
        likelihood = (log_prob - log_prob.amax(0)).exp()
        deviations = sizes[5:-3, None]
        masses = torch.softmax(z.abs().log().flatten() - 0.5 * (z.flatten() / deviations) ** 2, -1)
        fit = floored(masses @ likelihood.flatten(1)).log().unflatten(1, y.shape).sum(-1)
        # Where y says little about size, as with signs, the tie goes to a z near 1.
        return deviations[(fit - deviations.log() ** 2).argmax(0)].square().to(y.dtype)

    def forward(self, y: Tensor, o: Tensor, v: Tensor, params: Params) -> tuple[Tensor, Tensor]:
        deviation = floored(v).double().sqrt()
        t, log_mass = self._posterior(y, o, deviation)
        mean, var = _moments(t, log_mass)
        return (mean / deviation).to(o.dtype), ((1 - var) / deviation**2).to(o.dtype)

    def log_normaliser(self, y: Tensor, o: Tensor, v: Tensor, params: Params) -> Tensor:
        t, log_mass = self._posterior(y, o, floored(v).double().sqrt())
        spacing = floored(t[1] - t[0]) / math.sqrt(2 * math.pi)
        return (log_mass.logsumexp(0) + spacing.log()).to(o.dtype)

    def _posterior(self, y: Tensor, o: Tensor, deviation: Tensor) -> tuple[Tensor, Tensor]:
        """An even grid of t = (z − o)/deviation, and the log-posterior on it: (nodes, batch, m)."""
        grid = torch.linspace(-_REACH, _REACH, _NODES, dtype=torch.float64, device=o.device)
        grid = grid[:, None, None]

        def on_grid(centre: Tensor, width: Tensor) -> tuple[Tensor, Tensor]:
            t = torch.addcmul(centre, width, grid)
            log_prob = self._log_prob(y, torch.addcmul(o, deviation, t))
            return t, torch.addcmul(log_prob, t, t, value=-0.5)

        # The posterior may be far narrower than N(o, v), or far out in its tail. So the grid
        # moves onto it first, zooming in, or out while the mass sits at an end.
        centre, width = torch.zeros_like(o).double(), torch.ones_like(o).double()
        with torch.no_grad():
            for _ in range(_ROUNDS):
                mean, var = _moments(grid, on_grid(centre, width)[1])
                placed = (mean.abs() < 1) & (var > 0.5) & (var < 2)
                if can_inspect(placed) and placed.all():
                    break
                zoom = torch.where(mean.abs() > _REACH - 1, 3, var.sqrt().clamp_min(0.1))
                centre = torch.where(placed, centre, centre + width * mean)
                width = torch.where(placed, width, width * zoom)
        return on_grid(centre, width)

    def _log_prob(self, y: Tensor, z: Tensor) -> Tensor:
        values = self.log_prob(y.double(), z)
        wanted = (len(z), *y.shape)
        if values.shape != wanted:
            raise ValueError(
                f"log_prob returned shape {tuple(values.shape)} instead of {wanted}; "
                "it must work entry by entry, without summing"
            )
        return values.nan_to_num(nan=-1e300, neginf=-1e300)


def _moments(t: Tensor, log_mass: Tensor) -> tuple[Tensor, Tensor]:
    weights = torch.softmax(log_mass, 0)
    mean = (weights * t).sum(0)
    return mean, (weights * (t - mean).square()).sum(0)
