"""What a layer needs from a channel."""

import numpy as np
import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, floored, halves, log_normal, mean_abs2
from torchgamp.parameters import MStep, Params, Part

Ranges = dict[str, tuple[Tensor, Tensor]]


class Channel(Part):
    """The distribution of y given z = Ax, separable over measurements."""

    supports_complex = True
    additive = True  # y is z plus noise, so it shows the size of z and can be compared with it
    gaussian = False  # y is z plus N(0, params["noise_var"]), which layers then treat exactly
    discrete = False  # y has a probability rather than a density, so it has no unit
    phaseless = False  # y is a real magnitude, which joins the two parts of a complex z
    ordered = False  # a larger z tends to give a larger y
    binary = False  # y takes two values
    shortcuts = ("gaussian", "log_normaliser", "as_mixture")

    @property
    def may_be_symmetric(self) -> bool:
        """Whether y might not tell z from −z."""
        return not (self.additive or self.ordered)

    def encode(self, y: Tensor) -> Tensor:
        """Check y (batch, m) and return the form that the other methods take, (batch, m) or
        (batch, k, m). Unless the channel is real and not `scalable`, it must be in the units of z.
        """
        return y

    def energy(self, y: Tensor) -> Tensor:
        """The mean |z|² that y suggests, (batch, 1)."""
        return mean_abs2(y)

    def start(self, params: Params, energy: Tensor) -> Params:
        """`params` plus start values for what is missing."""
        return params

    def forward(self, y: Tensor, o: Tensor, v: Tensor, params: Params) -> tuple[Tensor, Tensor]:
        """The paper's q = (E[z] − o)/v and u = (1 − Var[z]/v)/v, given y and z ~ N(o, v).

        o and q are (batch, m); v and u are (batch, 1 or m).
        """
        raise NotImplementedError

    def log_normaliser(self, y: Tensor, o: Tensor, v: Tensor, params: Params) -> Tensor:
        """log ∫ p(y | z) N(z; o, v) dz, (batch, m).

        q and u are its derivatives, so the default integrates them from a belief so wide that
        it hides the noise. That is right up to a constant if y is not additive.
        """
        wide = 1e3 * (self.energy(y) + v)
        total = log_normal(y - o, wide) if self.additive else torch.zeros_like(o.real)
        span = (wide / v.clamp_min(1e-12 * wide)).log()
        for node, weight in zip(*np.polynomial.legendre.leggauss(32), strict=True):
            var = wide * (span * ((node - 1) / 2)).exp()
            q, u = self(y, o, var, params)
            total = total - halves(o) * (abs2(q) - u) * var * span * (weight / 2)
        return total

    def as_mixture(self, params: Params) -> tuple[Tensor, Tensor] | None:
        """Shares and variances, each (components, ·, ·), if y is z plus a mixture of normals."""
        return None

    def ranges(self, energy: Tensor) -> Ranges:
        """The least and the greatest plausible value of each parameter, given the mean |z|².

        Where `auto` samples, estimated parameters have a log-uniform prior between the two.
        """
        return {}

    def update(self, y: Tensor, o: Tensor, v: Tensor, params: Params, em: MStep) -> Params:
        """One EM step: new values for the parameters that are in `em`."""
        return {}

    def simulate(self, z: Tensor, params: Params, generator: torch.Generator) -> Tensor:
        """Draw y given z, on the CPU. Only state evolution needs it, and not for AWGN."""
        raise NotImplementedError(
            f"{type(self).__name__} cannot draw measurements; give it a `simulate` method"
        )


def noise_step(q: Tensor, u: Tensor, params: Params, em: MStep) -> Params:
    """A scoring step for Gaussian noise that is added to z. Were y = z + noise, it would land on
    the maximum at once.
    """
    noise, average = params["noise_var"], em.averager()
    step = average("noise_var", abs2(q) - u) / floored(average("noise_var", u * u))
    return {"noise_var": floored(torch.maximum(noise + step, 0.3 * noise))}
