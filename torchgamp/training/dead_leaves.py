"""Generated pictures: overlapping shapes of every size, with the statistics of photographs."""

import numpy as np
from scipy import ndimage

SIDE = 192


def dead_leaves(photographs: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """(SIDE, SIDE), roughly in [0, 1]. Some shapes are cut from the `photographs`."""
    image = np.full((SIDE, SIDE), rng.random())
    least, contrast = 2.5 * 8 ** rng.random(), rng.uniform(0.1, 0.3)
    for _ in range(int(10 + 0.12 * (SIDE / least) ** 2 / 2)):
        radius = min(least / rng.random() ** 0.55, SIDE)  # which is nearly scale-invariant
        _add_shape(image, radius, contrast, photographs, rng)
    image = ndimage.gaussian_filter(image, 1.1 * rng.random() ** 1.5)
    return (image + 0.008 * rng.random() ** 2 * rng.normal(size=image.shape)).astype(np.float32)


def _add_shape(
    image: np.ndarray,
    radius: float,
    contrast: float,
    photographs: list[np.ndarray],
    rng: np.random.Generator,
) -> None:
    aspect, centre = 1 + 6 * rng.random() ** 4, rng.uniform(0, SIDE, 2)
    reach = 1.5 * radius * aspect**0.5 + 3
    box = tuple(slice(max(0, int(c - reach)), min(SIDE, int(c + reach))) for c in centre)
    rows, columns = np.ogrid[box]
    place = (rows - centre[0]) + 1j * (columns - centre[1])
    upright = rng.random() < 0.25
    place = place * np.exp(1j * rng.normal() * (0.03 if upright else 3))
    bent = place + 1j * rng.normal() * (rng.random() < 0.4) * place.real**2 / (4 * reach)
    along, across = abs(bent.real) / aspect, abs(bent.imag)
    round_ = not upright and rng.random() < 0.6
    distance = np.hypot(along, across) if round_ else np.maximum(along, across)
    steepness = np.hypot(*np.gradient(distance)) + 1e-3
    softness = 1 + 6 * rng.random() ** 6
    cover = np.clip(0.5 + (radius / aspect**0.5 - distance) / (steepness * softness), 0, 1)
    fill = 0.5 + contrast * (rng.normal() + 0.3 * rng.normal() * place.real / reach)
    fill = fill + _texture(bent, photographs, rng) if radius > 6 else fill
    image[box] += cover * (fill - image[box])


def _texture(
    place: np.ndarray, photographs: list[np.ndarray], rng: np.random.Generator
) -> np.ndarray | float:
    kind, size = rng.random(), 0.02 * 10 ** rng.random()
    if kind < 0.2:  # stripes, which may wander
        wander = ndimage.zoom(rng.normal(size=(4, 4)), np.divide(place.shape, 4), order=2)
        phase = place.imag * 2.4 / 8 ** rng.random() + 2 * rng.random() * wander
        return size * np.tanh(
            (1 + 3 * rng.random() ** 3) * (np.sin(phase) + rng.uniform(-0.5, 0.5))
        )
    if kind < 0.35:
        grain = ndimage.gaussian_filter(rng.normal(size=place.shape), 0.5 * 8 ** rng.random(2))
        return 0.4 * size * grain / (grain.std() + 1e-9)
    if kind < 0.6 and photographs:
        source = photographs[rng.integers(len(photographs))]
        at = place * rng.uniform(0.7, 1.4) + complex(*rng.uniform(0, source.shape))
        patch = ndimage.map_coordinates(source, [at.real, at.imag], order=1, mode="reflect")
        return rng.uniform(0.3, 1) * (patch - patch.mean())
    return 0.0
