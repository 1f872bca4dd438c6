"""Patches of real images as training data."""

import torch
from torch import Generator, Tensor

from torchgamp._utils.random import drawn
from torchgamp.operators import DCT
from torchgamp.training.data import TEST, Batch, SeededData
from torchgamp.training.pictures import grey


class ImagePatches(SeededData):
    """The DCT coefficients of grey patches in [0, 1], measured by a Gaussian matrix.

    Args:
        train: image files, or names of scikit-image's samples such as "camera".
        test: held-out images, which are tiled.
        size: the side of a patch.
        m: measurements of each patch.
        snr_db: signal-to-noise ratio.
        batch_size: patches in a batch.
        batches: batches in an epoch.
        seed: fixes the matrix and the patches.
    """

    def __init__(
        self,
        train: list[str],
        test: list[str],
        size: int = 16,
        m: int = 64,
        snr_db: float = 60.0,
        batch_size: int = 128,
        batches: int = 100,
        seed: int = 0,
    ) -> None:
        super().__init__(batch_size, batches, snr_db, seed)
        self.A, self.dct = self.random_matrix("gaussian", m, size * size), DCT((size, size))
        self.windows = [_patches(name, size, 1) for name in train]
        self.tiles = [_patches(name, size, size) for name in test]

    def draw(self, generator: Generator) -> Batch:
        count, patches = -(-self.batch_size // len(self.windows)), []
        for windows in self.windows:
            top, left = (
                drawn(torch.randint, n, (count,), generator=generator) for n in windows.shape[:2]
            )
            patches.append(windows[top.cpu(), left.cpu()])
        return self._batch(torch.cat(patches), generator)

    def held_out(self, split: int) -> list[Batch]:
        if split != TEST:
            return [self.draw(self.generator(split, i)) for i in range(4)]
        tiles = torch.cat([tiles.flatten(0, 1) for tiles in self.tiles]).split(256)
        return [self._batch(part, self.generator(split, i)) for i, part in enumerate(tiles)]

    def _batch(self, patches: Tensor, generator: Generator) -> Batch:
        return self.measured(self.dct(patches).flatten(1), generator)


def _patches(name: str, size: int, step: int) -> Tensor:
    return torch.from_numpy(grey(name, size)).unfold(0, size, step).unfold(1, size, step)
