"""Block compressed sensing: one matrix for every block of an image."""

import math
from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.grids import pixel_axes
from torchgamp._utils.numerics import abs2, floored
from torchgamp.operators.base import Operator, Shape, as_shape
from torchgamp.operators.dense import Dense
from torchgamp.operators.products import multiply

WIDEST_GAIN = 4.0  # over the mean, which a square matrix of independent entries reaches


class Blocks(Operator):
    """`matrix` (m, side²) measures each square block of (..., H, W), giving (..., blocks, m).

    Blocks and their pixels are in row-major order, and the image is padded with zeros to whole
    blocks. A matrix of H·W columns measures the image as one block. It may be `Learn`.
    """

    def __init__(self, matrix: Any, shape: Shape) -> None:
        dense, self.shape = Dense(matrix), as_shape(shape)
        if len(self.shape) > 2 and pixel_axes(self.shape) == (-3, -2):
            raise ValueError(
                f"shape is {self.shape}, but must be (..., H, W); put the channels first"
            )
        side, whole = math.isqrt(dense.n), dense.n == math.prod(self.shape[-2:])
        if dense.batch_shape or len(self.shape) < 2 or not (whole or side**2 == dense.n):
            raise ValueError(
                f"matrix has shape {(*dense.batch_shape, dense.m, dense.n)} and shape is "
                f"{self.shape}, but they must be (m, side²) and (..., H, W); give the matrix one "
                "column for each pixel of a block"
            )
        self.block = self.shape[-2:] if whole else (side, side)
        self.counts = [-(-size // b) for size, b in zip(self.shape[-2:], self.block, strict=True)]
        super().__init__(self.shape, (*self.shape[:-2], math.prod(self.counts), dense.m))
        self.is_complex, self.each = dense.is_complex, dense

    def arguments(self) -> dict[str, Any]:
        """What rebuilds this operator."""
        return {"matrix": self.each.matrix, "shape": self.shape}

    def forward(self, x: Tensor) -> Tensor:
        (down, across), (height, width) = self.counts, self.block
        margins = (0, across * width - self.shape[-1], 0, down * height - self.shape[-2])
        blocks = torch.nn.functional.pad(x, margins).reshape(-1, down, height, across, width)
        y = self.each(blocks.transpose(2, 3).reshape(-1, self.each.n))
        return y.reshape(*x.shape[:-2], *self.out_shape[-2:])

    def adjoint(self, y: Tensor) -> Tensor:
        return self._joined(self.each.adjoint(y.reshape(-1, self.each.m)), y.shape[:-2])

    def balanced(self, y: Tensor) -> tuple[Operator, Tensor]:
        """Patterns of zeros and ones measure each block's mean hundreds of times over."""
        matrix = self.each.to_matrix(y)
        sums = torch.nn.functional.normalize(matrix.sum(1), dim=0)
        row = multiply(sums.conj(), matrix.mT)
        gain = floored(abs2(row).sum())
        others = (abs2(matrix).sum() - gain) / max(self.each.m - 1, 1)
        excess = 1 - (WIDEST_GAIN * others / gain).clamp(1e-6, 1).sqrt()
        blocks = y.unflatten(-1, (-1, self.each.m))
        y = blocks - excess * (blocks * sums.conj()).sum(-1, keepdim=True) * sums
        return Blocks(matrix - excess * sums[:, None] * row, self.shape), y.flatten(-2)

    def column_gains(self, like: Tensor) -> Tensor:
        gains = self.each.column_gains(like).expand(math.prod(self.out_shape[:-1]), -1)
        return self._joined(gains, self.shape[:-2]).reshape(1, self.n)

    def squared(self) -> Operator:
        return Blocks(abs2(self.each.matrix() * 1.0), self.shape)

    def _joined(self, blocks: Tensor, lead: tuple[int, ...]) -> Tensor:
        """(·, pixels of a block) to (*lead, H, W)."""
        padded = [count * size for count, size in zip(self.counts, self.block, strict=True)]
        image = blocks.reshape(-1, *self.counts, *self.block).transpose(2, 3)
        return image.reshape(*lead, *padded)[..., : self.shape[-2], : self.shape[-1]]
