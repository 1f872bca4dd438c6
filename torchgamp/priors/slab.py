"""What the spike-and-slab prior needs from a slab."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, floored
from torchgamp.parameters import MStep, Params, Part
from torchgamp.priors.base import Components

# Means over the root mean square: none, a half-normal's, and that of a tight cluster.
CENTRED, OFF_CENTRE = (0.0,), (0.8, -0.8, 0.98, -0.98)


class SlabPosterior(NamedTuple):
    """x given r = x + N(0, r_var) and that x is not zero. Tensors broadcast to (batch, n)."""

    evidence: Tensor  # log ∫ slab(x) N(r; x, r_var) dx − log N(r; 0, r_var)
    mean: Tensor
    var: Tensor
    statistics: Any = None  # whatever the slab's EM step wants to reuse


class Slab(Part):
    """The distribution of the non-zero entries."""

    supports_complex = True
    non_negative = False
    shortcuts = ("as_components", "shapes")

    def start(self, params: Params, energy: Tensor) -> Params:
        """`params` plus start values for what is missing, given the mean |x|² of a non-zero."""
        return params

    def moments(self, params: Params, is_complex: bool) -> tuple[Tensor, Tensor]:
        """The slab's mean and variance."""
        raise NotImplementedError

    def forward(self, r: Tensor, r_var: Tensor, params: Params) -> SlabPosterior:
        raise NotImplementedError

    def update(
        self, posterior: SlabPosterior, support: Tensor, params: Params, em: MStep
    ) -> Params:
        """One EM step, in which each entry counts as much as its `support` (batch, n)."""
        return {}

    def as_components(self, params: Params, is_complex: bool) -> Components:
        """The slab as a mixture of Gaussians.

        Averaging the posterior over all r gives back the prior. The default does so on a grid,
        with each posterior replaced by the Gaussian of the same mean and variance.
        """
        mean, var = torch.broadcast_tensors(*self.moments(params, is_complex))
        var = floored(var.real)
        grid = torch.linspace(-4, 4, 7 if is_complex else 13, dtype=var.dtype, device=var.device)
        if is_complex:
            grid = (grid[:, None] + 1j * grid).flatten() * 0.5**0.5
        r_var, half = var * (0.8 if is_complex else 0.2), 1 if is_complex else 0.5
        points = [mean + (var + r_var).sqrt() * point for point in grid]
        each = [self(r, r_var, params) for r in points]
        fits = [p.evidence - half * abs2(r) / r_var for p, r in zip(each, points, strict=True)]
        means = torch.stack([p.mean for p in each])
        spreads = torch.stack([p.var.expand_as(var) for p in each]).maximum(1e-12 * var)
        return Components(torch.stack(fits).softmax(0), means, spreads)

    def shapes(self, params: Params, em: MStep) -> tuple[float, ...]:
        """If EM finds the slab's scale: the means, over its root mean square, that it may have.

        `auto` may then replace the slab with a mixture of such shapes at any scales.
        """
        return ()


def shapes_by_mean(
    means: list[str], scales: list[str], params: Params, em: MStep
) -> tuple[float, ...]:
    """`Slab.shapes` for a symmetric slab whose parameters have these names."""
    if not all(em.is_free(name) for name in scales):
        return ()
    if all(em.is_free(name) for name in means):
        return CENTRED + OFF_CENTRE
    return () if any(name in em or params[name].any() for name in means) else CENTRED
