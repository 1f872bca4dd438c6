"""Structure tensors: the local covariance of an image's gradient.

They are (axes, axes, batch, 1, *cells), where a cell lies between neighbouring pixels.
"""

import functools

import torch
from torch import Tensor

from torchgamp._utils.grids import pair_sums, smoothed

MOST_ANISOTROPY = 1e4  # which keeps a tensor invertible in single precision


def cell_gradient(differences: list[Tensor]) -> list[Tensor]:
    """For each axis, the sum of the differences along it that border each cell."""
    axes = range(-len(differences), 0)
    return [
        functools.reduce(pair_sums, [other for other in axes if other != axis], each)
        for axis, each in zip(axes, differences, strict=True)
    ]


def structure_tensor(differences: list[Tensor], share: Tensor, floor: Tensor) -> Tensor:
    """Summed over the channels. Neighbours pool a `share`, and each difference has at least the
    variance `floor`.
    """
    count, cells = len(differences), torch.stack(cell_gradient(differences))
    products = (cells[:, None] * cells.conj()).real.sum(3, keepdim=True)
    tensor = smoothed(products, share, range(-count, 0))
    floor = floor * 4 ** (count - 1) + trace(tensor) / MOST_ANISOTROPY
    tensor.diagonal().add_(floor[..., None])
    return tensor


def trace(tensor: Tensor) -> Tensor:
    return functools.reduce(torch.add, tensor.diagonal().unbind(-1))


def inverse(tensor: Tensor) -> Tensor:
    """By Gauss-Jordan sweeps on whole planes, which is far faster than a call for each cell."""
    for k in range(len(tensor)):
        pivot = 1 / tensor[k, k]
        column = tensor[k] * pivot
        tensor = torch.addcmul(tensor, column[:, None], tensor[k], value=-1)
        tensor[k], tensor[:, k], tensor[k, k] = column, column, -pivot
    return -tensor


def isotropy(tensor: Tensor) -> Tensor:
    """1 where the gradient has no direction, and near 0 at a straight edge, (batch, 1, *cells)."""
    count = len(tensor)
    excess = count * (tensor / trace(tensor)).square().sum((0, 1)) - 1
    return 1 - excess / max(count - 1, 1)
