"""A prior for images: each difference between pixels has its own variance."""

import functools
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from torchgamp._utils.grids import (
    gradient,
    gradient_adjoint,
    pair_sums,
    pair_sums_adjoint,
    smoothed,
)
from torchgamp._utils.numerics import abs2, floored
from torchgamp.parameters import EM, Domain, Learn, Params, Role, slot
from torchgamp.priors.base import Prior
from torchgamp.priors.precision import Precision
from torchgamp.priors.structure import inverse, isotropy, structure_tensor

# docs/images.md says how these were fitted.
DEFAULTS = {
    "slopes": 1.0,
    "steps": 1.5,
    "curvature": 0.18,
    "pooling": 0.9,
    "slope_floor": 0.066,
    "step_floor": 6.7,
    "error_steps": 0.445,
    "error_curvature": 0.7,
    "error_pooling": 0.25,
    "error_floor": 0.05,
    "error_gain": 1.75,
}
# The doubt below which edges are located so well that the cautious prior stops spreading them.
LOCATED = 0.02
# A channel's share of the variance counts this much of its error, or it could close in on zero.
ERROR_SHARE = 0.3
LEAST_SHARE = 0.02  # channels that are further apart stall conjugate gradients
IN_HOLES = 0.8  # the variance of a difference there, over the mean in the image
# The estimate misses more than the draw does where the image outgrows the prior's scale, and
# where much is in doubt. These powers of the two correct that.
SCALE_POWER, DOUBT_POWER = 1.35, 0.17


class Linearised(NamedTuple):
    """Two Gaussian priors that stand in for the image prior near an estimate."""

    sharp: Precision  # for the estimate
    cautious: Precision  # for its error, in which edges and textures that were missed count
    doubt: Tensor  # (batch, 1, 1, ...) the share of the differences that is error
    isotropy: Tensor  # (batch, 1, *pixels) near 0 at straight edges, and near 1 in texture


class ImagePrior(Prior):
    """For real or complex images, 1-D signals and volumes. Axes of up to 4 entries are channels.

    Each constant may be a number or `Learn`; None keeps its default.

    Args:
        slopes: the weight of the gradient, whose covariance is learned from its neighbours. That
            smooths along edges and not across them.
        steps: the weight of single differences, which favours flat regions.
        curvature: the weight of the Laplacian, which favours smooth shading.
        pooling: up to 1, how far a gradient shares its covariance with its neighbours.
        slope_floor, step_floor: the least variances, over the error of a typical difference.
        error_steps, error_curvature, error_pooling, error_floor: the same for the more cautious
            prior from which `x_var` comes.
        error_gain: a factor on `x_var`.
    """

    reweighted = True

    def __init__(
        self,
        slopes: Any = None,
        steps: Any = None,
        curvature: Any = None,
        pooling: Any = None,
        slope_floor: Any = None,
        step_floor: Any = None,
        error_steps: Any = None,
        error_curvature: Any = None,
        error_pooling: Any = None,
        error_floor: Any = None,
        error_gain: Any = None,
    ) -> None:
        given = locals()
        super().__init__()
        for name, default in DEFAULTS.items():
            if isinstance(given[name], EM):
                raise ValueError(f"{name} cannot be estimated by EM; give a number or Learn(start)")
            role = Role(name, Domain.SHARE if "pooling" in name else Domain.POSITIVE, shape=())
            setattr(self, name, slot(role, default if given[name] is None else given[name]))

    @classmethod
    def learnable(cls, per_layer: bool = False) -> Self:
        """With every constant that x depends on as `Learn`, starting from its default."""
        return cls(**{k: Learn(v, per_layer) for k, v in DEFAULTS.items() if k != "error_gain"})

    def check(self, shape: tuple[int, ...]) -> None:
        if max(shape) < 2:
            raise ValueError(f"x has shape {shape}, but ImagePrior needs at least two pixels")

    def moments(self, params: Params, energy: Tensor, is_complex: bool) -> tuple[Tensor, Tensor]:
        return torch.zeros_like(energy), energy

    # In what follows, planes are (batch, channels, *pixels), and `least` (batch, 1) is a floor
    # for variances. `blind` (batch or 1, 1, *pixels) marks any pixels that are not measured.

    def stationary(self, guess: Tensor, least: Tensor) -> tuple[Precision, Tensor]:
        """One variance for all differences of the planes `guess`, and that variance, (batch, 1)."""
        differences = gradient(guess, _axes(guess))
        variance = _roughness(list(map(abs2, differences))) + _each(least, guess)
        weight = 1 / (len(differences) * _shares(variance) * _total(variance))
        steps = [weight.expand_as(each) for each in differences]
        return Precision(steps, 0.3 * weight), variance.mean(1).flatten(1)

    def linearised(
        self, mean: Tensor, error: Tensor, least: Tensor, blind: Tensor | None, params: Params
    ) -> Linearised:
        """Near the planes of an estimate, given those of one draw of its `error`."""
        axes, own = _axes(mean), {name: _each(params[name], mean) for name in DEFAULTS}
        differences = gradient(mean, axes)
        energies = [abs2(each) for each in differences]
        errors = _roughness([abs2(each) for each in gradient(error, axes)]) + _each(least, mean)
        unit = _total(errors)  # in which the variances below are counted
        totals = [_total(each) / unit for each in energies]
        doubt = 1 / (1 + _roughness(totals))
        # The channels have one variance for each difference, of which each takes its usual share.
        usual = _roughness([each / (1 + t) for each, t in zip(energies, totals, strict=True)])
        whole = 1 / (_shares(usual + ERROR_SHARE * errors) * unit)
        per_axis = whole * (2 / len(axes))
        bending = 1 + _total(abs2(gradient_adjoint(differences, axes)).mean(axes, True)) / unit

        scaled, share = [each * unit.rsqrt() for each in differences], own["pooling"] / 3
        structure = structure_tensor(scaled, share, own["slope_floor"])
        sharp = Precision(
            [own["steps"] * per_axis / (each + own["step_floor"]) for each in totals],
            own["curvature"] * whole / bending,
            # Pooling the inverse too makes these the weights of one penalty, Σ log det.
            own["slopes"] * per_axis * smoothed(inverse(structure), share, axes),
        )
        share = own["error_pooling"] / 3 * doubt / (doubt + LOCATED)
        pooled = [smoothed(each, share, axes) + own["error_floor"] for each in totals]
        if blind is not None:  # the estimate is smooth inside a hole, but the image need not be
            inside = smoothed(blind, 1 / 3, 2 * axes) ** 8 * (IN_HOLES / doubt)
            pooled = [each + pair_sums(inside, a) for each, a in zip(pooled, axes, strict=True)]
        cautious = Precision(
            [own["error_steps"] * per_axis / each for each in pooled],
            own["error_curvature"] * whole / bending,
        )
        in_cells = isotropy(structure) ** (len(axes) - 1) / 2 ** len(axes)
        return Linearised(
            sharp, cautious, doubt, functools.reduce(pair_sums_adjoint, axes, in_cells)
        )

    def variance(self, error: Tensor, scale: Tensor, model: Linearised, params: Params) -> Tensor:
        """Of each pixel, from one draw of the `error` under variances that lack a `scale`."""
        gain = _each(params["error_gain"] * scale[:, 0] ** SCALE_POWER, error)
        axes, squares = _axes(error), abs2(error)
        # The draw is rough in both complex parts and along edges, where images are smooth.
        real, drawn = (_total(t.mean(axes, True)) for t in (squares * model.isotropy, squares))
        share = real / floored(drawn) / (1 + error.is_complex())
        return smoothed(squares, 1 / 3, 3 * axes) * (gain * share * model.doubt**DOUBT_POWER)


def _axes(planes: Tensor) -> tuple[int, ...]:
    return tuple(range(2 - planes.ndim, 0))


def _each(values: Tensor, planes: Tensor) -> Tensor:
    """One value for each signal, in a shape that broadcasts with `planes`."""
    return values.reshape(-1, *[1] * (planes.ndim - 1))


def _roughness(energies: list[Tensor]) -> Tensor:
    """The mean in each plane, over the squared differences along every axis."""
    return torch.stack([each.mean(_axes(each), True) for each in energies]).mean(0)


def _shares(variances: Tensor) -> Tensor:
    """Of each channel."""
    return (variances / _total(variances)).clamp_min(LEAST_SHARE)


def _total(planes: Tensor) -> Tensor:
    """Over the channels."""
    return planes.sum(1, keepdim=True)
