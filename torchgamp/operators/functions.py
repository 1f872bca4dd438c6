"""Operators defined by someone else's code."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, probes
from torchgamp._utils.tensors import can_inspect, in_double, match_precision, on_each_part
from torchgamp.operators.base import Operator, Shape

Map = Callable[[Tensor], Tensor]


class Functions(Operator):
    """A pair of linear functions on tensors with one leading batch dimension.

    `forward` maps (batch, *in_shape) to (batch, *out_shape), and `adjoint` maps back. With
    `is_complex`, `forward` gets a real x as it is if `adjoint` returns real values.
    """

    calls_user_code = True

    def __init__(
        self,
        forward: Map,
        adjoint: Map,
        in_shape: Shape,
        out_shape: Shape,
        *,
        is_complex: bool = False,
        orthonormal_rows: bool = False,
    ) -> None:
        super().__init__(in_shape, out_shape)
        self.apply_forward, self.apply_adjoint = forward, adjoint
        self.is_complex, self.orthonormal_rows = is_complex, orthonormal_rows
        self.real_domain: bool | None = None  # found by the first product

    def forward(self, x: Tensor) -> Tensor:
        if self.is_complex and not self._takes_real(x):
            x = x.to(torch.promote_types(x.dtype, torch.complex64))
        return self._call(self.apply_forward, x, self.in_shape, self.out_shape)

    def adjoint(self, y: Tensor) -> Tensor:
        if self.is_complex:
            y = y.to(torch.promote_types(y.dtype, torch.complex64))
        return self._call(self.apply_adjoint, y, self.out_shape, self.in_shape)

    def ready_for(self, like: Tensor) -> Operator:
        if can_inspect(like):
            self._check_adjoint(like)
        return self

    @torch.no_grad()
    def _check_adjoint(self, like: Tensor) -> None:
        """Raise unless ⟨x, AᴴAx⟩ is close to ‖Ax‖²; an inverse is often given by mistake."""
        x = probes(1, self.n, like)
        y = self.matvec(x)
        ratio = (in_double((x * self.rmatvec(y).real).sum()) / abs2(in_double(y)).sum()).item()
        if abs(ratio - 1) > 0.1:
            raise ValueError(
                f"the adjoint of A is off by a factor of {ratio:.3g}; it must be the conjugate "
                "transpose, not the inverse. operators.check_operator tests it in full"
            )

    def _takes_real(self, x: Tensor) -> bool:
        """Whether the map is defined on real signals alone, as a real FFT is."""
        if self.real_domain is None:
            self.real_domain = not self.adjoint(x.new_zeros(1, *self.out_shape)).is_complex()
        if self.real_domain and x.is_complex():
            raise ValueError("the adjoint of A returns real values, so x is real; pass real=True")
        return self.real_domain

    def _call(self, function: Map, x: Tensor, takes: tuple, gives: tuple) -> Tensor:
        if x.is_complex() and not self.is_complex:
            return on_each_part(lambda parts: self._call(function, parts, takes, gives), x)
        batch = x.reshape(-1, *takes)
        out = function(batch)
        if out.shape != (len(batch), *gives) or out.is_complex() > self.is_complex:
            raise ValueError(
                f"A turned {tuple(batch.shape)} into {tuple(out.shape)} of {out.dtype}, but "
                f"declares {(len(batch), *gives)} and is_complex={self.is_complex}; it must treat "
                "the first dimension as a batch, and apply the same map to each signal"
            )
        return match_precision(out, x).reshape(*x.shape[: -len(takes)], *gives)


class NumPyOperator(Functions):
    """A SciPy or PyLops `LinearOperator`. Gradients reach its input through its adjoint."""

    def __init__(self, operator: Any) -> None:
        m, n = operator.shape
        shapes = getattr(operator, "dims", n), getattr(operator, "dimsd", m)  # PyLops has them
        is_complex = np.dtype(operator.dtype).kind == "c"
        super().__init__(self._forward, self._adjoint, *shapes, is_complex=is_complex)
        self.operator = operator

    def _forward(self, x: Tensor) -> Tensor:
        flat = _NumPyProduct.apply(x.flatten(1), self.operator.matvec, self.operator.rmatvec)
        return flat.unflatten(1, self.out_shape)

    def _adjoint(self, y: Tensor) -> Tensor:
        flat = _NumPyProduct.apply(y.flatten(1), self.operator.rmatvec, self.operator.matvec)
        return flat.unflatten(1, self.in_shape)


class Physics(Functions):
    """A deepinv `LinearPhysics`, for signals of `shape` such as (channels, height, width).

    If it has no buffers, `like` is an example of the signals, for their device and dtype.
    """

    def __init__(self, physics: Any, shape: Shape, like: Tensor | None = None) -> None:
        # Physics with a real buffer takes real signals, whatever complex ones it also has.
        buffers = [t for t in physics.buffers() if t.is_floating_point() or t.is_complex()]
        default = next(iter(buffers), torch.zeros(())) if like is None else like
        like = min((t for t in buffers if t.ndim), key=Tensor.is_complex, default=default)
        example = physics.A(like.new_zeros(1, *([shape] if isinstance(shape, int) else shape)))
        super().__init__(
            physics.A, physics.A_adjoint, shape, example.shape[1:], is_complex=example.is_complex()
        )
        self.physics = physics

    def anchor(self) -> Tensor | None:
        """Every physics has scalar buffers, which may stay on the CPU wherever it works."""
        tensors = [t for t in (*self.parameters(), *self.buffers()) if t.ndim]
        return next((t for t in tensors if t.is_floating_point() or t.is_complex()), None)


class _NumPyProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, apply: Callable, apply_adjoint: Callable) -> Tensor:
        ctx.backwards = apply_adjoint, apply
        # One vector at a time: `matmat` would hand columns to functions written for vectors.
        rows = np.stack([np.ravel(apply(row)) for row in x.numpy(force=True)])
        return match_precision(torch.from_numpy(rows), x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _NumPyProduct.apply(grad, *ctx.backwards), None, None
