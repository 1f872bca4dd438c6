"""Pooling rules: which entries share an EM estimate."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from torchgamp._utils.numerics import abs2, floored
from torchgamp._utils.tensors import as_tensor, constant

_WIGGLE_COST = 0.1  # nats for each window that fits in the signal


class Pool(nn.Module):
    """Turns per-entry EM statistics into a per-entry estimate."""

    couples_signals = False

    def check(self, shape: tuple[int, ...]) -> None:
        """Raise if this rule does not suit signals of `shape`."""

    def freedom(self) -> int:
        """How many values it fits to one signal that the signal's own entries then reuse."""
        return 1

    def forward(self, total: Tensor, mass: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Pooled `total` over pooled `mass`; all (batch, n), where n flattens `shape`."""
        raise NotImplementedError


class Shared(Pool):
    """Each entry has one estimate, common to the batch."""

    couples_signals = True

    def forward(self, total: Tensor, mass: Tensor, shape: tuple[int, ...]) -> Tensor:
        sums = total.sum(0, keepdim=True), mass.sum(0, keepdim=True)
        return _ratio(*sums, pull=0.3 / max(1, total.shape[0])).expand_as(total).contiguous()


class Groups(Pool):
    """Entries with the same label share an estimate. `labels` has the signal's shape."""

    labels: Tensor

    def __init__(self, labels: Any) -> None:
        super().__init__()
        labels = as_tensor(labels, "labels")
        if labels.is_complex() or (labels != labels.long()).any():
            raise ValueError("labels must be whole numbers, one for each entry")
        names, numbered = labels.long().unique(return_inverse=True)
        self.count = len(names)
        self.register_load_state_dict_post_hook(_recount)
        self.register_buffer("labels", numbered)

    def freedom(self) -> int:
        return self.count

    def check(self, shape: tuple[int, ...]) -> None:
        if self.labels.shape not in (shape, (math.prod(shape),)):
            raise ValueError(
                f"labels has shape {tuple(self.labels.shape)}, but needs one label for each "
                f"entry, {shape}"
            )

    def forward(self, total: Tensor, mass: Tensor, shape: tuple[int, ...]) -> Tensor:
        labels = self.labels.flatten().to(total.device).expand_as(total)
        sums = [
            t.new_zeros(t.shape[0], self.count).scatter_add(1, labels, t) for t in (total, mass)
        ]
        return _ratio(sums[0], sums[1], pull=1e-9).gather(1, labels)


def _recount(groups: Groups, _: Any) -> None:
    groups.count = int(groups.labels.max()) + 1


class Smooth(Pool):
    """Neighbours share an estimate, in any number of dimensions.

    `width` is the standard deviation of a Gaussian window, in entries. Left out, it is chosen for
    each signal by how well each entry is predicted from the others.
    """

    def __init__(self, width: float | None = None) -> None:
        super().__init__()
        if width is not None and not width >= 0.5:
            raise ValueError(f"width must be at least 0.5 entries, not {width!r}")
        self.width = width

    def forward(self, total: Tensor, mass: Tensor, shape: tuple[int, ...]) -> Tensor:
        widths = constant(_widths, mass, self.width, shape)
        sums = [_neighbours(values, shape, widths) for values in (total, mass)]
        candidates = _ratio(sums[0], sums[1].clamp_min(0), pull=1e-3)  # (widths, batch, n)
        if self.width is not None:
            return candidates[0]
        loss = (abs2(total - candidates * mass) / floored(mass)).sum(-1, keepdim=True)
        # Gaussian log-likelihoods. Mixing by them, rather than picking, lets the run converge.
        fit = -0.5 * total.shape[-1] * loss / floored(loss.amin(0))
        # A narrow window also predicts the wiggles that it made in the last step.
        penalty = _WIGGLE_COST * torch.stack([size / widths for size in shape]).clamp_min(1).prod(0)
        return (candidates * torch.softmax(fit - penalty[:, None, None], 0)).sum(0)


def _widths(
    given: float | None, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Tensor:
    """The given width, or candidates from a few entries to the whole signal."""
    narrowest, widest = 4.0 ** (1 / len(shape)), float(max(shape))
    count = min(7, 2 + max(0, round(math.log(widest / narrowest, 2.5))))
    widths = [narrowest * (widest / narrowest) ** (i / (count - 1)) for i in range(count)]
    return torch.tensor(widths if given is None else [given], dtype=dtype, device=device)


def _neighbours(values: Tensor, shape: tuple[int, ...], widths: Tensor) -> Tensor:
    """Window sums that leave out the centre, so no entry supports itself: (widths, batch, n)."""
    if values.is_complex():
        return torch.complex(*[_neighbours(v, shape, widths) for v in (values.real, values.imag)])
    axes, padded = tuple(range(-len(shape), 0)), [2 * size for size in shape]
    window = widths.new_ones(len(widths), 1)
    for size in shape:
        index = torch.arange(2 * size, device=widths.device)
        taps = torch.exp(-0.5 * (torch.minimum(index, 2 * size - index) / widths[:, None]) ** 2)
        window = window[..., None] * taps.reshape(len(widths), *[1] * (window.ndim - 1), -1)
    response = torch.fft.rfftn(window, dim=axes).real - 1
    spectrum = torch.fft.rfftn(values.unflatten(-1, shape), padded, axes)
    sums = torch.fft.irfftn(spectrum * response, padded, axes)
    return sums[(..., *[slice(size) for size in shape])].flatten(2)


def _ratio(total: Tensor, mass: Tensor, pull: float) -> Tensor:
    """total/mass, pulled towards the overall ratio, which an entry without mass takes."""
    total = torch.add(total, total.mean(-1, keepdim=True), alpha=pull)
    return total / floored(torch.add(mass, mass.mean(-1, keepdim=True), alpha=pull))
