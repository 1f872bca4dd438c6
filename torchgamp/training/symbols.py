"""Data for a MIMO detector."""

from torch import Generator

from torchgamp import problems
from torchgamp._utils.limits import MOST_ENTRIES, require_at_most
from torchgamp.training.data import TEST, Batch, SeededData

_MOST_POINTS = 2**16


class SymbolData(SeededData):
    """Square QAM symbols, each vector sent through a Rayleigh channel of its own.

    Args:
        m: receiving antennas.
        n: sending antennas.
        order: points in the constellation, such as 4, 16 or 64.
        correlation: between neighbouring antennas, on both sides.
        snr_db: signal-to-noise ratio at each receiving antenna.
        batch_size: vectors in a batch.
        batches: batches in an epoch.
        seed: fixes every channel and symbol.
    """

    A = None  # each batch brings its own

    def __init__(
        self,
        m: int = 32,
        n: int = 32,
        order: int = 16,
        correlation: float = 0.0,
        snr_db: float = 20.0,
        batch_size: int = 128,
        batches: int = 100,
        seed: int = 0,
    ) -> None:
        super().__init__(batch_size, batches, snr_db, seed)
        require_at_most(batch_size * m * n, MOST_ENTRIES, "batch_size·m·n")
        require_at_most(order, _MOST_POINTS, "order")
        self.m, self.n, self.correlation = m, n, correlation
        self.points = problems.qam(order)

    def draw(self, generator: Generator, count: int | None = None) -> Batch:
        assert self.points is not None
        sizes = self.m, self.n, count or self.batch_size
        y, A, x, _ = problems.mimo(self.points, *sizes, self.correlation, self.snr_db, generator)
        return {"y": y, "x": x, "A": A}

    def held_out(self, split: int) -> list[Batch]:
        return [self.draw(self.generator(split, i), 256) for i in range(16 if split == TEST else 2)]
