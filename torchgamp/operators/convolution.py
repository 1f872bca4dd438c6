"""Circular convolution."""

from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.grids import filtered, pixel_axes
from torchgamp._utils.numerics import abs2
from torchgamp._utils.tensors import Stored, as_tensor, match_precision, working_dtype
from torchgamp.operators.base import Operator, Shape, as_shape


class Convolution(Operator):
    """Circular, with the centre of `kernel` at size // 2. Each channel is convolved on its own,
    and has its own kernel if `kernel` has the channels too.
    """

    def __init__(self, kernel: Any, shape: Shape) -> None:
        kernel, self.shape = as_tensor(kernel, "kernel"), as_shape(shape)
        every, pixels = range(-len(self.shape), 0), pixel_axes(self.shape)
        own = pixels if len(pixels) == kernel.ndim else every[-kernel.ndim :]
        sizes = dict(zip(own, kernel.shape, strict=False))
        if not (0 < kernel.ndim <= len(every) and all(0 < sizes[a] <= self.shape[a] for a in own)):
            raise ValueError(
                f"kernel has shape {tuple(kernel.shape)}, which does not fit in signals of shape "
                f"{self.shape}; crop or squeeze it"
            )
        self.axes = tuple(a for a in own if a in pixels or sizes[a] not in (1, self.shape[a]))
        self.sizes = [sizes.get(axis, 1) for axis in every]
        super().__init__(self.shape, self.shape)
        self.is_complex, self.kernel = kernel.is_complex(), Stored(kernel)

    def forward(self, x: Tensor) -> Tensor:
        return self._filtered(x, self._response(x))

    def adjoint(self, y: Tensor) -> Tensor:
        return self._filtered(y, self._response(y).conj())

    def gram(self, x: Tensor) -> Tensor:
        return self._filtered(x.unflatten(-1, self.shape), abs2(self._response(x))).reshape(x.shape)

    def column_gains(self, like: Tensor) -> Tensor:
        return abs2(self._kernel(like)).sum(self.axes, True).expand(self.shape).reshape(1, self.n)

    def squared(self) -> Operator:
        return Convolution(abs2(self.kernel() * 1.0), self.shape)

    def _filtered(self, x: Tensor, response: Tensor) -> Tensor:
        x = x.to(working_dtype(x.dtype, torch.complex64 if self.is_complex else None))
        return filtered(x, response, self.axes)

    def _kernel(self, like: Tensor) -> Tensor:
        return match_precision(self.kernel(), like).reshape(self.sizes)

    def _response(self, like: Tensor) -> Tensor:
        margins = [
            self.shape[a] - self.sizes[a] if a in self.axes else 0
            for a in range(-len(self.shape), 0)
        ]
        padded = torch.nn.functional.pad(
            self._kernel(like), [p for m in margins[::-1] for p in (0, m)]
        )
        centred = padded.roll([-(self.sizes[axis] // 2) for axis in self.axes], self.axes)
        return torch.fft.fftn(centred, dim=self.axes)
