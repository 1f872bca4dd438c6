"""Circular convolution."""

from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.grids import filtered, pixel_axes
from torchgamp._utils.numerics import abs2
from torchgamp._utils.tensors import Stored, as_tensor, match_precision, working_dtype
from torchgamp.operators.base import Operator, Shape, as_shape


class Convolution(Operator):
    """Circular, with the centre of `kernel` at size // 2. Each channel is convolved on its own."""

    def __init__(self, kernel: Any, shape: Shape) -> None:
        kernel, self.shape = as_tensor(kernel, "kernel"), as_shape(shape)
        pixels = pixel_axes(self.shape)
        self.axes = pixels if len(pixels) == kernel.ndim else tuple(range(-kernel.ndim, 0))
        if not 0 < kernel.ndim <= len(self.shape) or not all(
            0 < size <= self.shape[axis] for size, axis in zip(kernel.shape, self.axes, strict=True)
        ):
            raise ValueError(
                f"kernel has shape {tuple(kernel.shape)}, which does not fit in signals of shape "
                f"{self.shape}; crop or squeeze it"
            )
        super().__init__(self.shape, self.shape)
        self.is_complex, self.kernel = kernel.is_complex(), Stored(kernel)

    def forward(self, x: Tensor) -> Tensor:
        return self._filtered(x, self._response(x))

    def adjoint(self, y: Tensor) -> Tensor:
        return self._filtered(y, self._response(y).conj())

    def gram(self, x: Tensor) -> Tensor:
        return self._filtered(x.unflatten(-1, self.shape), abs2(self._response(x))).reshape(x.shape)

    def column_gains(self, like: Tensor) -> Tensor:
        return abs2(match_precision(self.kernel(), like)).sum().expand(1, self.n)

    def squared_norm(self, like: Tensor) -> Tensor:
        return self.n * self.column_gains(like)[:, :1]

    def squared(self) -> Operator:
        return Convolution(abs2(self.kernel() * 1.0), self.shape)

    def _filtered(self, x: Tensor, response: Tensor) -> Tensor:
        x = x.to(working_dtype(x.dtype, torch.complex64 if self.is_complex else None))
        return filtered(x, response, self.axes)

    def _response(self, like: Tensor) -> Tensor:
        kernel = match_precision(self.kernel(), like)
        sizes = [self.shape[axis] for axis in self.axes]
        padded = kernel.new_zeros(sizes)
        padded[tuple(map(slice, kernel.shape))] = kernel
        centred = padded.roll([-(size // 2) for size in kernel.shape], list(range(kernel.ndim)))
        broadcast = [
            size if a in self.axes else 1 for a, size in enumerate(self.shape, -len(self.shape))
        ]
        return torch.fft.fftn(centred).reshape(broadcast)
