"""The pieces of the image solver, each against dense matrices."""

import math

import pytest
import torch

import torchgamp as tg
from torchgamp._utils.grids import Grid, frequencies, gradient
from torchgamp.framing import pose
from torchgamp.layers.irls.preconditioners import preconditioner
from torchgamp.layers.irls.regression import Regression
from torchgamp.operators import Convolution, Functions, Mask
from torchgamp.operators.diagonals import Diagonals, diagonals
from torchgamp.priors.precision import Precision
from torchgamp.priors.structure import inverse, isotropy, structure_tensor

SHAPES = [(9,), (5, 6), (5, 5, 6)]


def axes_of(shape):
    return tuple(range(-len(shape), 0))


def random_precision(shape, slopes=True):
    differences = gradient(torch.randn(1, 1, *shape).double(), axes_of(shape))
    tensor = structure_tensor(differences, 0.2, torch.tensor(0.1)) if slopes else None
    return Precision(
        [each.abs() + 0.1 for each in differences],
        torch.tensor(0.3).double().view(1, 1, *[1] * len(shape)),
        tensor,
    )


def matrix(function, shape):
    units = torch.eye(math.prod(shape), dtype=torch.float64).view(-1, 1, 1, *shape)
    return torch.stack([function(unit).flatten() for unit in units], 1)


def test_the_precision_is_that_of_the_penalty_written_out():
    P, x = random_precision((5, 6)), torch.randn(5, 6).double()
    padded = torch.nn.functional.pad(x[None], (1, 1, 1, 1), "replicate")[0]
    laplacian = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:] - 4 * x
    total = 0.3 * laplacian.square().sum()
    total += sum((P.steps[a] * x.diff(dim=a).square()).sum() for a in (0, 1))
    for i in range(4):
        for j in range(5):
            cell = x[i : i + 2, j : j + 2]
            slope = torch.stack([cell.diff(dim=a).sum() for a in (0, 1)])
            total += slope @ P.slopes[:, :, 0, 0, i, j] @ slope
    torch.testing.assert_close((x * P.times(x[None, None])).sum(), total, rtol=1e-6, atol=0)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_precision_is_symmetric_and_blind_only_to_constants(shape):
    P = matrix(random_precision(shape).times, shape)
    torch.testing.assert_close(P, P.T)
    assert (torch.linalg.eigvalsh(P) < 1e-9).sum() == 1
    assert P.sum(1).abs().max() < 1e-9


@pytest.mark.parametrize("shape", SHAPES)
def test_a_draw_has_the_precision_as_its_covariance(shape):
    P = random_precision(shape, slopes=False)
    root = matrix(lambda white: P.draw(white.movedim(2, 0)), (len(shape) + 1, *shape))
    torch.testing.assert_close(root @ root.T, matrix(P.times, shape))


@pytest.mark.parametrize("shape", SHAPES)
def test_structure_tensors_are_inverted(shape):
    tensor = random_precision(shape).slopes
    wanted = torch.linalg.inv(tensor.movedim((0, 1), (-2, -1))).movedim((-2, -1), (0, 1))
    torch.testing.assert_close(inverse(tensor), wanted)


def test_a_ramp_has_no_isotropy_and_a_flat_image_has_all():
    ramp = (torch.arange(8.0)[:, None] + 2 * torch.arange(8.0))[None, None]
    for image, wanted in [(ramp, 0), (0 * ramp, 1)]:
        tensor = structure_tensor(gradient(image, (-2, -1)), 0.2, torch.tensor(1e-6))
        assert (isotropy(tensor) - wanted).abs().max() < 1e-3


@pytest.mark.parametrize(
    ("shape", "planes"),
    [
        ((7,), (1, 7)),
        ((3, 6, 7), (3, 6, 7)),
        ((6, 7, 4), (4, 6, 7)),
        ((5, 1, 6), (1, 5, 6)),
        ((3, 2), (1, 3, 2)),
    ],
)
def test_planes_are_an_orthonormal_change_of_basis(shape, planes):
    grid, x = Grid(shape), torch.randn(2, math.prod(shape), dtype=torch.complex64)
    assert grid.planes(x).shape == (2, *planes)
    torch.testing.assert_close(grid.planes(x).norm(), x.norm())
    torch.testing.assert_close(grid.flat(grid.planes(x)), x)


def test_probing_finds_a_mask_and_a_blur_behind_plain_functions():
    mask, kernel, like = torch.rand(12, 14) < 0.5, torch.rand(3, 3), torch.ones(1, 1)
    found = []
    for A in (Mask(mask), Convolution(kernel, (12, 14))):
        hidden = Functions(A, A.adjoint, (12, 14), (12, 14))
        found.append(diagonals(hidden, Grid((12, 14)), like, A.squared_norm(like)))
    torch.testing.assert_close(found[0].pixels[0, 0], mask.float(), atol=1e-4, rtol=0)
    gains = frequencies(torch.nn.functional.pad(kernel, (0, 11, 0, 9)), (-2, -1)).abs().square()
    torch.testing.assert_close(
        found[1].frequencies[0, 0], gains / kernel.square().sum(), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("holes", [False, True])
def test_preconditioners_are_symmetric_and_positive(holes):
    data = Diagonals(torch.rand(1, 1, 9, 8).double(), torch.ones(1, 1, 9, 5).double())
    apply = preconditioner(data, [random_precision((9, 8))], (-2, -1), holes)
    M = matrix(lambda x: apply(x[None]), (9, 8))
    torch.testing.assert_close(M, M.T)
    assert torch.linalg.eigvalsh(M).min() > 0


def test_a_regression_finds_the_gaussian_posterior():
    shape, noise = (24, 25), torch.full((1, 1), 0.05).double()
    A, layer = Convolution(torch.rand(3, 3).double() / 4, shape), tg.IRLSLayer(tg.ImagePrior())
    problem = layer.prepare(pose(layer, torch.randn(shape).double(), A).problem)
    P, start = random_precision(shape, slopes=False), torch.zeros(2, 1, 1, *shape).double()
    found = Regression.at(start, noise, problem).improved([P, P], problem, 80)

    dense = A.to_matrix(noise)
    covariance = torch.linalg.inv(dense.T @ dense / noise + matrix(P.times, shape))
    mean, error = found.planes[0].flatten(1)
    torch.testing.assert_close(mean, covariance @ dense.T @ problem.prepared.y[0] / noise[0])
    assert error.square().sum() == pytest.approx(covariance.trace().item(), rel=0.2)
