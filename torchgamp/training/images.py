"""Whole images as training data."""

import math

import numpy as np
import torch
from torch import Generator, Tensor

from torchgamp._utils.limits import MOST_ENTRIES, require_at_most
from torchgamp._utils.random import drawn, normal_like
from torchgamp._utils.reading import located, pick, read_arrays
from torchgamp.operators import Blocks, Operator
from torchgamp.training import dead_leaves
from torchgamp.training.data import MATRIX, Batch, SeededData, measured_by
from torchgamp.training.image_operators import Kind, any_operator, operator_of, with_smooth_phase
from torchgamp.training.pictures import at_several_scales, grey, listed, random_crop

NOISE = 0.012, 0.5  # the least and the greatest deviation of plain noise
_PLAIN_NOISE = 0.08  # the share of "mixed" batches that keep the network a denoiser
_HELD_OUT_BATCHES = 8
_CROPS_PER_PIXEL = 10  # of a block, from which its principal components are found


class ImageData(SeededData):
    """Grey crops of your pictures, with simulated measurements.

    Args:
        images: folders, files, or names of scikit-image's samples such as "camera".
        test: held-out pictures in the same forms. Left out, the last fifth of `images`.
        operator: how crops are measured. "mixed" draws an operator and a noise for each batch.
        ratio: measurements per pixel, for "blocks", "pixels" and "mri".
        block: the side of a block.
        matrix: of a block: "gaussian", mixtures of the "principal" components, or FILE:NAME.
            Left out, it is "gaussian", or "principal" where `torchgamp train` learns it.
        size: the side of a crop.
        generated: how many generated pictures to add; half of the crops then come from those.
        snr_db: signal-to-noise ratio.
        batch_size: crops in a batch.
        batches: batches in an epoch.
        seed: fixes the operator, the crops and the noise.
    """

    def __init__(
        self,
        images: list[str] | str,
        test: list[str] | str | None = None,
        operator: Kind = "blocks",
        ratio: float = 0.25,
        block: int = 33,
        matrix: str | None = None,
        size: int = 66,
        generated: int = 0,
        snr_db: float = 60.0,
        batch_size: int = 4,
        batches: int = 100,
        seed: int = 0,
    ) -> None:
        super().__init__(batch_size, batches, snr_db, seed)
        require_at_most(batch_size * size**2, MOST_ENTRIES, "batch_size·size²")
        require_at_most(generated * dead_leaves.SIDE**2, MOST_ENTRIES, "the generated pixels")
        if not 0 < ratio <= 1:
            raise ValueError(f"ratio must be above 0 and at most 1, not {ratio}")
        if size < 8 or (generated and size > dead_leaves.SIDE):
            raise ValueError(
                f"size must be at least 8, and with generated pictures at most "
                f"{dead_leaves.SIDE}, not {size}"
            )
        self.size, self.operator = size, operator
        names, spare = _split(listed(images), [] if test is None else listed(test))
        self.spare = [grey(name, size) for name in spare]
        self.photographs = [p for name in names for p in at_several_scales(grey(name, size), size)]
        rng = _numpy(self.generator(MATRIX, 1))
        self.generated = [dead_leaves.dead_leaves(self.photographs, rng) for _ in range(generated)]
        if operator == "blocks":
            rows = self._block_matrix(matrix or "gaussian", block, ratio, rng)
            self.A = Blocks(rows, (size, size))
        else:
            self.A = None if operator == "mixed" else operator_of(operator, size, ratio, rng)

    def draw(self, generator: Generator) -> Batch:
        sources = [self.photographs, self.generated or self.photographs]
        return self._batch(sources, generator)

    def held_out(self, split: int) -> list[Batch]:
        return [
            self._batch([self.spare], self.generator(split, i)) for i in range(_HELD_OUT_BATCHES)
        ]

    def _batch(self, sources: list[list[np.ndarray]], generator: Generator) -> Batch:
        rng = _numpy(generator)
        x = _crops(sources, self.batch_size, self.size, rng)
        if self.operator == "noise":
            return self._in_noise(x, generator)
        if self.operator != "mixed":
            return _measured(x, self.A, self.snr_db, generator, rng)
        if rng.random() < _PLAIN_NOISE:
            batch = self._in_noise(_crops(sources, 4 * len(x), self.size, rng), generator)
            return batch | {"A": operator_of("noise", self.size, 1, rng)}
        A, snr_db = any_operator(self.size, rng)
        return _measured(x, A, snr_db, generator, rng) | {"A": A}

    def _block_matrix(self, name: str, side: int, ratio: float, rng: np.random.Generator) -> Tensor:
        if name not in ("gaussian", "principal"):
            path, key = located(name)
            return pick(read_arrays(path), key, "matrix").to_dense().float()
        if not 1 <= side <= self.size:
            raise ValueError(f"block must be from 1 to the size, {self.size}, not {side}")
        m = max(1, round(ratio * side**2))
        if name == "gaussian":
            return self.random_matrix("gaussian", m, side**2)
        require_at_most(_CROPS_PER_PIXEL * side**4, MOST_ENTRIES, "10·block⁴")
        blocks = _crops([self.photographs], _CROPS_PER_PIXEL * side**2, side, rng).flatten(1)
        return _principal_mixtures(self.random_matrix("gaussian", m, side**2), blocks)

    def _in_noise(self, x: Tensor, generator: Generator) -> Batch:
        low, high = map(math.log, NOISE)
        sigma = (low + (high - low) * drawn(torch.rand, len(x), 1, 1, generator=generator)).exp()
        return {"y": x + sigma * normal_like(x, generator), "x": x, "sigma": sigma}


def _principal_mixtures(rows: Tensor, blocks: Tensor) -> Tensor:
    """Orthonormal rows that span random `rows` (m, n) times the second moments of `blocks` (·, n).

    They hold the strong components almost whole, and mix the weak ones, which a denoiser can
    untangle. The m principal components themselves would say nothing of the rest.
    """
    blocks = blocks.double()
    return torch.linalg.qr(blocks.T @ (blocks @ rows.double().T)).Q.T.float().contiguous()


def _split(names: list[str], spare: list[str]) -> tuple[list[str], list[str]]:
    if spare:
        return names, spare
    if len(names) < 2:
        raise ValueError("images must hold two pictures or more, to spare one; or give `test`")
    kept = len(names) - math.ceil(len(names) / 5)
    return names[:kept], names[kept:]


def _crops(
    sources: list[list[np.ndarray]], count: int, size: int, rng: np.random.Generator
) -> Tensor:
    """(count, size, size), from each of the `sources` in turn."""
    crops, sides = [], [np.sqrt([picture.size for picture in each]) for each in sources]
    for index in range(count):
        pictures, weights = sources[index % len(sources)], sides[index % len(sources)]
        picture = pictures[rng.choice(len(pictures), p=weights / weights.sum())]
        crops.append(random_crop(picture, size, rng))
    return torch.tensor(np.stack(crops))


def _measured(
    x: Tensor, A: Operator, snr_db: float, generator: Generator, rng: np.random.Generator
) -> Batch:
    """With "noise" relative to Ax, so that a matrix that is being learned can measure x again."""
    batch, z = measured_by(A, with_smooth_phase(x, rng) if A.is_complex else x, snr_db, generator)
    return batch | {"noise": (batch["y"] - z) / (torch.linalg.vector_norm(z) + 1e-30)}


def _numpy(generator: Generator) -> np.random.Generator:
    return np.random.default_rng(int(drawn(torch.randint, 2**62, (), generator=generator)))
