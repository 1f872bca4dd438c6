"""Gaussian posteriors of an image: the mean, and one draw of its error."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, row_mean
from torchgamp.layers.irls.preconditioners import preconditioner
from torchgamp.layers.state import Problem
from torchgamp.operators import Operator
from torchgamp.operators.diagonals import Diagonals
from torchgamp.operators.krylov import conjugate_gradients
from torchgamp.priors.precision import Precision


class Regression(NamedTuple):
    """Two solutions. The second is for simulated noise and a simulated image, and its distance
    from that image is distributed as the error of the first.
    """

    planes: Tensor  # (batch, 2, channels, *pixels) x less its level, and that distance
    z: Tensor  # (batch, 2, m) A times both
    noise: Tensor  # (batch, 1 or m) the variance that goes with the priors' precisions

    @classmethod
    def at(cls, planes: Tensor, noise: Tensor, problem: Problem) -> "Regression":
        """From `planes` (2, batch, channels, *pixels)."""
        z = problem.operator.matvec(problem.prepared.grid.flat(planes))
        return cls(planes.transpose(0, 1), z.transpose(0, 1), noise)

    def residuals(self, problem: Problem) -> Tensor:
        """(batch, 2, m)."""
        setting = problem.prepared
        return torch.stack([setting.y, setting.white_noise * self.noise.sqrt()], 1) - self.z

    def scale(self, precision: Precision, problem: Problem) -> Tensor:
        """The factor, (batch, 1), that the variances of noise and prior both lack.

        It is MacKay's: the mean's penalty for each degree of freedom that y determines.
        """
        mean = self.planes[:, 0]
        penalty = (mean.conj() * precision.times(mean)).real.flatten(1).sum(-1, keepdim=True)
        freedom = (abs2(self.z[:, 1]) / self.noise).sum(-1, keepdim=True)
        return (1 + penalty) / (1 + freedom.minimum(problem.prepared.rows))

    def improved(self, priors: list[Precision], problem: Problem, steps: int) -> "Regression":
        """After `steps` of conjugate gradients, with one of `priors` for each solution."""
        operator, setting, grid = problem.operator, problem.prepared, problem.prepared.grid
        planes, weights = self.planes.transpose(0, 1), 1 / self.noise
        back = operator.rmatvec(self.residuals(problem).transpose(0, 1) * weights)
        residual = grid.planes(back) - _penalties(priors, planes)
        residual[1] += priors[1].draw(setting.white_planes.transpose(0, 1))
        change = _solved(residual, priors, weights, problem, steps)
        return Regression.at(planes + change, self.noise, problem)


def missed(image: Tensor, prior: Precision, noise: Tensor, problem: Problem, steps: int) -> Tensor:
    """What `steps` of conjugate gradients fail to recover of the planes `image` from A·image."""
    grid, weights = problem.prepared.grid, 1 / noise
    back = grid.planes(weighted_gram(problem.operator, grid.flat(image), weights))
    return image - _solved(back[None], [prior], weights, problem, steps)[0]


def _solved(
    right: Tensor, priors: list[Precision], weights: Tensor, problem: Problem, steps: int
) -> Tensor:
    """About (Aᴴ·diag(weights)·A + prior)⁻¹·right, for planes (priors, batch, channels, ...)."""
    setting, grid = problem.prepared, problem.prepared.grid
    gains = setting.diagonals.pixels * grid.spread(row_mean(weights))
    data = Diagonals(gains, setting.diagonals.frequencies)
    inverse = preconditioner(data, priors, grid.axes, setting.blind is not None)

    def system(x: Tensor) -> Tensor:
        fit = weighted_gram(problem.operator, grid.flat(x), weights)
        return setting.in_view(_penalties(priors, x).add_(grid.planes(fit)))

    return conjugate_gradients(
        lambda x: system(x.view(right.shape)).flatten(2),
        setting.in_view(right).flatten(2),
        lambda x: setting.in_view(inverse(x.view(right.shape))).flatten(2),
        steps,
    ).view(right.shape)


def _penalties(priors: list[Precision], planes: Tensor) -> Tensor:
    return torch.stack([prior.times(each) for prior, each in zip(priors, planes, strict=True)])


def weighted_gram(operator: Operator, x: Tensor, weights: Tensor) -> Tensor:
    """Aᴴ·diag(weights)·Ax, for `weights` (batch, 1 or m)."""
    if weights.shape[-1] == 1:
        return operator.gram(x) * weights
    return operator.rmatvec(operator.matvec(x) * weights)
