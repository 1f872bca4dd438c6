"""Pooling rules: which entries share an EM estimate."""

from torch import Tensor, nn


class Pool(nn.Module):
    """Turns per-entry EM statistics into a per-entry estimate."""

    couples_signals = False

    def check(self, shape: tuple[int, ...]) -> None:
        """Raise if this rule does not suit signals of `shape`."""

    def forward(self, total: Tensor, mass: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Pooled `total` over pooled `mass`; all (batch, n), where n flattens `shape`."""
        raise NotImplementedError
