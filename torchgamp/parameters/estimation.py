"""What a part's EM step may update, and how it averages."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchgamp._utils.numerics import floored, row_mean
from torchgamp.parameters.pooling import Pool

Averager = Callable[[str, Tensor], Tensor]


class MStep:
    """Which of a part's parameters EM updates (`name in em`), and how it pools entries."""

    def __init__(
        self, pools: dict[str, Pool | None], shapes: dict[str, tuple[int, ...]] | None = None
    ) -> None:
        self.pools, self.shapes = pools, shapes or {}

    def __contains__(self, name: str) -> bool:
        return name in self.pools

    def without(self, *names: str) -> "MStep":
        """The same step, with `names` held fixed."""
        pools = {name: pool for name, pool in self.pools.items() if name not in names}
        return MStep(pools, {name: shape for name, shape in self.shapes.items() if name in pools})

    def is_free(self, name: str) -> bool:
        """Whether EM finds one value of it for each signal."""
        return name in self.pools and self.pools[name] is None

    def is_pooled(self, name: str) -> bool:
        return self.pools.get(name) is not None

    def averager(self, mass: Tensor | None = None) -> Averager:
        """A function of (name, values) that averages over the entries sharing that estimate.

        Entries count as much as their `mass` (batch, entries). Values are (batch, entries or 1);
        the average is (batch, 1), or (batch, entries) with a pool.
        """
        total = 1 if mass is None else floored(mass.sum(-1, keepdim=True))

        def average(name: str, values: Tensor) -> Tensor:
            pool = self.pools[name]
            if pool is not None:
                weight = torch.ones_like(values.real) if mass is None else mass
                return pool(weight * values, weight, self.shapes[name])
            if mass is None:
                return row_mean(values)
            return (mass * values).sum(-1, keepdim=True) / total

        return average

    @property
    def couples_signals(self) -> bool:
        return any(pool is not None and pool.couples_signals for pool in self.pools.values())
