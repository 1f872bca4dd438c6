"""Gaussian priors on an image, given by the precision of its differences."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from torchgamp._utils.grids import (
    gradient,
    gradient_adjoint,
    pair_sums_adjoint,
)
from torchgamp._utils.tensors import on_each_part
from torchgamp.priors.structure import cell_gradient, trace


class Precision(NamedTuple):
    """The matrix P with xᴴPx = Σ steps·|differences|² + Σ gᴴ·slopes·g + curvature·‖∇²x‖².

    g is the gradient in each cell between pixels. Tensors are (batch, channels, *their grid).
    """

    steps: list[Tensor]  # one for each axis
    curvature: Tensor  # one number for each plane
    slopes: Tensor | None = None  # with two more dimensions in front, both over the axes

    @property
    def axes(self) -> range:
        return range(-len(self.steps), 0)

    def times(self, x: Tensor) -> Tensor:
        """Px, for planes x."""
        if x.is_complex():
            return on_each_part(self.times, x)
        differences = gradient(x, self.axes)
        terms = gradient(self.curvature * gradient_adjoint(differences, self.axes), self.axes)
        for term, weights, each in zip(terms, self.steps, differences, strict=True):
            term.addcmul_(weights, each)
        if self.slopes is not None:
            first, *rest = cell_gradient(differences)
            for axis, term, row in zip(self.axes, terms, self.slopes, strict=True):
                weighted = row[0] * first
                for weights, each in zip(row[1:], rest, strict=True):
                    weighted.addcmul_(weights, each)
                others = [other for other in self.axes if other != axis]
                term.add_(functools.reduce(pair_sums_adjoint, others, weighted))
        return gradient_adjoint(terms, self.axes)

    def diagonal(self) -> Tensor:
        """That of P without the curvature, whose own is the same at every inner pixel."""
        total = sum(map(pair_sums_adjoint, self.steps, self.axes), torch.zeros(()))
        if self.slopes is None:
            return total
        return total + functools.reduce(pair_sums_adjoint, self.axes, trace(self.slopes))

    def draw(self, white: Tensor) -> Tensor:
        """Planes with the covariance P, without the slopes, from `white` (axes + 1, ...)."""
        terms = gradient(self.curvature.sqrt() * white[-1], self.axes)
        for axis, term, weights in zip(self.axes, terms, self.steps, strict=True):
            term.add_(weights.sqrt() * white[axis - 1].narrow(axis, 1, term.shape[axis]))
        return gradient_adjoint(terms, self.axes)
