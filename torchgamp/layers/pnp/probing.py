"""What AᴴA and a denoiser do to test images, which says whether VAMP can be trusted."""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from torchgamp._utils.grids import Grid
from torchgamp._utils.numerics import floored, mean_abs2, row_mean, white_probes
from torchgamp.layers.state import Problem
from torchgamp.operators.krylov import back_projection
from torchgamp.priors import Denoiser

# The share of a smooth error that one step may leave smooth, beyond chance. The denoiser passes
# that part on, and VAMP magnifies it.
STAYS_SMOOTH = 0.15
_CELL = 16  # pixels a side over which the smooth error of that test is constant
# The noise that an error leaves elsewhere, over that in its own place: 1 under a random matrix,
# and near 0 under blocks.
REACHES = 0.5
# By how much more of a smooth pattern than of noise a denoiser for pictures keeps. One that treats
# each entry alone keeps the same share of both.
FAVOURS_SMOOTH = 0.25


@torch.no_grad()
def scatters_errors(problem: Problem) -> bool:
    """Whether AᴴA adds white noise to a smooth image, as a random matrix does and no mask can."""
    A, (smooth, cell) = problem.operator, _smooth_probe(problem)
    back = _through_gram(smooth, problem)
    error = back - smooth
    stays = avg_pool2d(error, cell).square().mean() - error.square().mean() / cell**2
    unseen = (back == 0).float().mean() > 0.01
    return A.m < A.n and bool((stays < STAYS_SMOOTH) & ~unseen)


@torch.no_grad()
def spreads_errors(problem: Problem) -> bool:
    """Whether an error in one corner adds the same noise everywhere, so that one variance fits."""
    height, width = Grid(problem.shape).pixels
    corner = problem.energy.new_zeros(height, width)
    corner[: -(-height // 2), : -(-width // 2)] = 1
    probe = (white_probes(1, height * width, corner).view_as(corner) * corner)[None, None]
    noise = (_through_gram(probe, problem) - probe).square().mean((0, 1))
    return bool(noise[corner == 0].mean() > REACHES * noise[corner == 1].mean())


@torch.no_grad()
def smooths(denoiser: Denoiser, problem: Problem) -> bool:
    """Whether it takes neighbouring pixels to be alike, as `ImagePrior` does."""
    # The level is that of one step of steepest descent, and so within any range that is clamped to.
    grid, (back, gain) = Grid(problem.shape), back_projection(problem.operator, problem.y)
    level = floored(mean_abs2(back).sqrt() / floored(gain)).amax(0, keepdim=True)
    smooth = grid.flat(_smooth_probe(problem)[0].expand(-1, grid.channels, -1, -1), mix=False)
    patterns = torch.cat([smooth, white_probes(2, problem.operator.n, level)[1:]])
    patterns, sigma = patterns - row_mean(patterns), 0.1 * level
    r = (level + sigma * patterns.sum(0)).to(problem.y.dtype)
    kept = row_mean(denoiser.estimate(r, sigma, problem.shape).real * patterns) / sigma
    return bool(kept[0] - kept[1] > FAVOURS_SMOOTH)


def _smooth_probe(problem: Problem) -> tuple[Tensor, int]:
    """Square cells of ±1, (1, 1, H, W), and their side."""
    pixels = Grid(problem.shape).pixels
    cell = max(1, min(_CELL, min(pixels) // 4))
    counts = [-(-size // cell) for size in pixels]
    cells = white_probes(1, math.prod(counts), problem.energy).view(1, 1, *counts)
    return interpolate(cells, scale_factor=cell)[..., : pixels[0], : pixels[1]], cell


def _through_gram(plane: Tensor, problem: Problem) -> Tensor:
    """AᴴA, scaled to a unit diagonal, on an image with `plane` (1, 1, H, W) in every channel."""
    A, grid = problem.operator, Grid(problem.shape)
    probe = A.for_each_map(grid.flat(plane.expand(-1, grid.channels, -1, -1), mix=False))[0]
    return grid.planes(A.gram(probe).real * (A.n / problem.squared_norm), mix=False)
