"""Images, and the ways in which they are measured."""

import functools
import math
from collections.abc import Callable

import numpy as np
import torch
from skimage import data, draw, transform, util
from torch import Tensor

from experiments.optional import import_deepinv
from torchgamp.operators import MRI, Blocks, Convolution, Mask, Operator, Physics
from torchgamp.problems.imaging import holes, k_space, random_kernel

Rng = np.random.Generator

# The pictures that the defaults of `ImagePrior` were fitted on.
TRAINING = (
    *("astronaut", "coffee", "motorcycle") * 2,
    *("brick", "cell", "chelsea", "clock", "coins", "grass", "hubble_deep_field"),
    *("immunohistochemistry", "page", "retina", "rocket", "text"),
)


@functools.cache
def bundled(name: str) -> np.ndarray:
    """One of scikit-image's pictures, grey and in [0, 1]."""
    image = data.stereo_motorcycle()[0] if name == "motorcycle" else getattr(data, name)()
    return np.atleast_3d(util.img_as_float(image))[..., :3].mean(-1)


def resized(image: np.ndarray, size: int) -> Tensor:
    return torch.from_numpy(transform.resize(image, (size, size), anti_aliasing=True)).float()


def crop(image: np.ndarray, size: int, rng: Rng) -> Tensor:
    """A random square, brought to `size` pixels a side."""
    most = min(image.shape)
    side = min(most, round(size * (most / size) ** rng.random() ** 0.6))
    top, left = (rng.integers(length - side + 1) for length in image.shape)
    return resized(image[top : top + side, left : left + side], size)


def ellipses(size: int, rng: Rng) -> Tensor:
    """A piecewise-constant phantom, with sharp or antialiased edges."""
    side = round(size * rng.choice([1, 1.5, 2, 4]))
    image = np.zeros((side, side))
    for count in range(rng.integers(6, 14)):
        if count < 2:  # a body inside a shell
            centre, radii = np.full(2, 0.5), np.array([0.45, 0.38]) - count * rng.uniform(0.02, 0.1)
        else:
            centre, radii = rng.uniform(0.25, 0.75, 2), 0.02 + 0.25 * rng.random(2) ** 2
        inside = draw.ellipse(
            *side * centre, *side * radii, image.shape, (count > 1) * rng.normal()
        )
        image[inside] = rng.random() if rng.random() < 0.4 + (count < 2) else image[inside] + 0.1
    return resized(image / image.max(), size)


def coil_maps(coils: int, size: int) -> Tensor:
    """Coils on a ring around the image, normalised as ESPIRiT's are."""
    axis = torch.linspace(-1, 1, size)
    centres = torch.polar(torch.tensor(1.5), torch.arange(coils) * (2 * math.pi / coils))
    maps = 1 / (torch.complex(*torch.meshgrid(axis, axis, indexing="ij")) - centres[:, None, None])
    return maps / torch.linalg.vector_norm(maps, dim=0)


def smooth_phase(size: int, rng: Rng) -> Tensor:
    return torch.polar(torch.ones(()), resized(rng.normal(size=(3, 3)), size))


def single_pixel(patterns: int, size: int) -> Operator:
    shape = (1, size, size)
    camera = import_deepinv().physics.SinglePixelCamera(patterns, shape, ordering="cake_cutting")
    return Physics(camera, shape)


@functools.cache
def tomography(angles: int, size: int) -> Operator:
    return Physics(
        import_deepinv().physics.Tomography(angles, size, normalize=True), (1, size, size)
    )


def measure(A: Operator, x: Tensor, sigma: float, rng: Rng) -> Tensor:
    z = A(x.reshape(A.in_shape))
    generator = torch.Generator().manual_seed(int(rng.integers(2**31)))
    return z + sigma * torch.randn(z.shape, dtype=z.dtype, generator=generator)


def _matrix(rng: Rng) -> Tensor:
    return torch.from_numpy(rng.normal(size=(rng.integers(30, 120), 256)) / 16).float()


# Each kind's size, the least and the greatest deviation of its noise, and a random operator.
KINDS: dict[str, tuple[int, float, float, Callable[[int, Rng], Operator]]] = {
    "coils": (96, 2e-3, 0.03, lambda n, rng: MRI(k_space(n, rng, 9), coil_maps(4, n))),
    "one coil": (128, 1e-3, 0.02, lambda n, rng: MRI(k_space(n, rng, 9))),
    "blur": (96, 2e-3, 0.04, lambda n, rng: Convolution(random_kernel(rng), (n, n))),
    "single pixel": (64, 2e-3, 0.03, lambda n, rng: single_pixel(int(rng.integers(500, 1700)), n)),
    "CT": (64, 5e-4, 6e-3, lambda n, rng: tomography(int(rng.choice([14, 20, 30])), n)),
    "blocks": (96, 3e-4, 0.02, lambda n, rng: Blocks(_matrix(rng), (n, n))),
    "pixels": (96, 3e-4, 0.02, lambda n, rng: Mask(rng.random((n, n)) < rng.uniform(0.12, 0.6))),
    "holes": (96, 3e-4, 5e-3, lambda n, rng: Mask(holes(n, rng))),
    "noise": (96, 0.02, 0.15, lambda n, rng: Mask(torch.ones(n, n))),
}


def random_problem(
    kind: str, images: list[np.ndarray], rng: Rng, phantoms: float = 0.25
) -> tuple[Tensor, Operator, Tensor]:
    """y, A and x, for a crop of one of `images` or, with that probability, a phantom."""
    size, least, most, operator = KINDS[kind]
    x, phantom = torch.zeros(2), rng.random() < phantoms
    while x.std() < 0.06:
        x = ellipses(size, rng) if phantom else crop(images[rng.integers(len(images))], size, rng)
    A = operator(size, rng)
    if A.is_complex and rng.random() < 0.6:
        x = x * smooth_phase(size, rng)
    return measure(A, x, least * (most / least) ** rng.random(), rng), A, x.reshape(A.in_shape)
