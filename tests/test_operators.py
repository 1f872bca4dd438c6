import copy
import importlib.util
import math

import numpy as np
import pylops
import pytest
import pywt
import scipy.fft
import scipy.linalg
import scipy.ndimage
import scipy.sparse
import torch
from scipy.sparse.linalg import aslinearoperator

import torchgamp as tg
from experiments.optional import import_deepinv
from torchgamp import operators as ops
from torchgamp.networks.checkpoint import record

RNG = np.random.default_rng(0)
REAL = RNG.normal(size=(7, 15))
COMPLEX = REAL + 1j * RNG.normal(size=(7, 15))
KEEP, MASKS = RNG.random((3, 5)) < 0.5, RNG.random((2, 2, 15)) < 0.5


def matrix_of(transform, shape):
    return np.stack(
        [transform(unit.reshape(shape)).ravel() for unit in np.eye(math.prod(shape))], 1
    )


def dct(*shape):
    return matrix_of(lambda x: scipy.fft.dctn(x, norm="ortho"), shape)


def dft(*shape):
    return matrix_of(lambda x: np.fft.fftn(x, norm="ortho"), shape)


def dwt(name, levels, *shape):
    return matrix_of(
        lambda x: pywt.coeffs_to_array(pywt.wavedecn(x, name, "periodization", levels))[0], shape
    )


def thinned(matrix):
    return matrix * (REAL > 0.3)


def k_space(mask, maps=None):
    """The matrix of centred, orthonormal k-space."""
    axes = tuple(range(-mask.ndim, 0))

    def measure(x):
        images = np.fft.ifftshift(x if maps is None else maps * x, axes)
        return mask * np.fft.fftshift(np.fft.fftn(images, axes=axes, norm="ortho"), axes)

    return matrix_of(measure, mask.shape if maps is None else maps.shape[1:])


def blur(kernel, shape, axes):
    kernel = np.expand_dims(kernel, [a for a in range(len(shape)) if a not in axes])
    return matrix_of(lambda x: scipy.ndimage.convolve(x, kernel, mode="wrap"), shape)


def blockwise(matrix, shape):
    def measure(x):
        padded = np.pad(x, [(0, 0), (0, -shape[1] % 2), (0, -shape[2] % 2)])
        corners = np.ndindex(shape[0], padded.shape[1] // 2, padded.shape[2] // 2)
        return np.stack(
            [
                matrix @ padded[c, 2 * i : 2 * i + 2, 2 * j : 2 * j + 2].ravel()
                for c, i, j in corners
            ]
        )

    return matrix_of(measure, shape)


MAPS = (RNG.normal(size=(2, 3, 4, 5)) + 1j * RNG.normal(size=(2, 3, 4, 5))) * (np.arange(5) > 0)
POINTS, LINES = RNG.random((4, 5)) < 0.5, np.array([[1, 0, 1, 1, 0]])

OPERATORS = {
    "mri": lambda: (ops.MRI(KEEP), k_space(KEEP)),
    "mri volume": lambda: (ops.MRI(MAPS[0].real > 0), k_space(MAPS[0].real > 0)),
    "mri coils": lambda: (ops.MRI(POINTS, MAPS[0]), k_space(POINTS, MAPS[0])),
    "mri lines": lambda: (
        ops.MRI(LINES, MAPS[0]).ready_for(torch.ones(1)),
        k_space(LINES, MAPS[0]),
    ),
    "mri slices": lambda: (ops.MRI(POINTS, MAPS), np.stack([k_space(POINTS, m) for m in MAPS])),
    "convolution": lambda: (
        ops.Convolution(REAL[:3, :4], (5, 6)),
        blur(REAL[:3, :4], (5, 6), (0, 1)),
    ),
    "convolution complex": lambda: (
        ops.Convolution(COMPLEX[0, :3], (2, 7)),
        blur(COMPLEX[0, :3], (2, 7), (1,)),
    ),
    "convolution channels last": lambda: (
        ops.Convolution(REAL[:3, :3], (5, 6, 3)),
        blur(REAL[:3, :3], (5, 6, 3), (0, 1)),
    ),
    "kernel for each channel": lambda: (
        ops.Convolution(REAL[:2, :3], (2, 7)),
        scipy.linalg.block_diag(*[blur(k, (7,), (0,)) for k in REAL[:2, :3]]),
    ),
    "mri mask of 0 and 255": lambda: (ops.MRI(KEEP.astype(np.uint8) * 255), k_space(KEEP)),
    "blocks": lambda: (
        ops.Blocks(COMPLEX[:3, :4], (2, 4, 5)),
        blockwise(COMPLEX[:3, :4], (2, 4, 5)),
    ),
    "one block": lambda: (ops.Blocks(REAL, (3, 5)), REAL),
    "wavelet channels": lambda: (
        ops.Wavelet((2, 8, 8), "db2", 1),
        np.kron(np.eye(2), dwt("db2", 1, 8, 8)),
    ),
    "dense": lambda: (REAL, REAL),
    "dense complex": lambda: (COMPLEX, COMPLEX),
    "dense per signal": lambda: (np.stack([REAL, COMPLEX]),) * 2,
    **{f"dct {s}": lambda s=s: (ops.DCT(s), dct(*s)) for s in [(1,), (2,), (7,), (8,), (3, 4, 5)]},
    "inverse dct": lambda: (ops.DCT((3, 5)).H, dct(3, 5).T),
    "fourier": lambda: (ops.Fourier((3, 4)), dft(3, 4)),
    "subsampled dct": lambda: (ops.subsampled_dct((3, 5), KEEP), dct(3, 5)[KEEP.ravel()]),
    "subsampled fourier": lambda: (ops.subsampled_fourier(15, [4, 0, 11]), dft(15)[[4, 0, 11]]),
    "random signs": lambda: (ops.subsampled_fourier((3, 5), 6, signs=True), None),
    "gains": lambda: (ops.Mask(COMPLEX[0]), np.diag(COMPLEX[0])),
    "masks per signal": lambda: (ops.Mask(MASKS, 15) @ ops.DCT(15), MASKS[..., None] * dct(15)),
    "matrix after transform": lambda: (torch.tensor(REAL) @ ops.Fourier((3, 5)), REAL @ dft(3, 5)),
    "haar": lambda: (ops.Wavelet(16, "haar", 3), dwt("haar", 3, 16)),
    "db4": lambda: (ops.Wavelet(32, "db4", 2), dwt("db4", 2, 32)),
    "db2 image": lambda: (ops.Wavelet((12, 16), "db2", 2), dwt("db2", 2, 12, 16)),
    "wavelet odd": lambda: (ops.Wavelet((7, 13), "sym4", 2), None),
    "scipy sparse": lambda: (scipy.sparse.csc_array(thinned(COMPLEX)), thinned(COMPLEX)),
    "torch sparse": lambda: (torch.tensor(thinned(REAL)).to_sparse(), thinned(REAL)),
    "functions": lambda: (
        ops.Functions(lambda x: x.cumsum(1), lambda y: y.flip(1).cumsum(1).flip(1), 9, 9),
        np.tri(9),
    ),
    "scipy operator": lambda: (aslinearoperator(COMPLEX), COMPLEX),
    "pylops": lambda: (op := pylops.FirstDerivative((3, 5), axis=1), op.todense()),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", OPERATORS)
def test_each_operator_keeps_the_contract(name, dtype):
    A, matrix = OPERATORS[name]()
    ops.check_operator(copy.deepcopy(ops.as_operator(A)), matrix, dtype)


def test_the_contract_catches_a_wrong_adjoint_and_a_false_promise():
    with pytest.raises(AssertionError, match="adjoint"):
        ops.check_operator(ops.Functions(lambda x: x.cumsum(1), lambda y: y.cumsum(1), 5, 5))
    with pytest.raises(AssertionError, match=r"squared_norm|row_gains"):
        ops.check_operator(
            ops.Functions(lambda x: 2 * x, lambda y: 2 * y, 5, 5, orthonormal_rows=True)
        )


@pytest.mark.parametrize(("count", "m"), [(1, 400), (3, 400), (1, 401), (128, 400)])
def test_every_product_kernel_agrees_with_float64(count, m):
    A, x = torch.randn(m, 500, requires_grad=True), torch.randn(count, 500, requires_grad=True)
    operator = ops.Dense(A)
    outputs = operator.adjoint(operator(x)), x.double() @ A.double().T @ A.double()
    fast, exact = ([out, *torch.autograd.grad(out.square().sum(), [A, x])] for out in outputs)
    assert all(tg.nmse_db(a, b, 2) < -100 for a, b in zip(fast, exact, strict=True))


SENSING = {
    "dct": lambda: ops.subsampled_dct((25, 41), 450, signs=True),
    "fourier": lambda: ops.subsampled_fourier((25, 41), 220),
    "masks per signal": lambda: (
        ops.Mask(torch.rand(3, 25, 41) < 0.45, (25, 41)) @ ops.DCT((25, 41)).H
    ),
    "masked fourier": lambda: ops.Mask(torch.rand(3, 1025) < 0.3, 1025) @ ops.Fourier((25, 41)),
    "wavelets": lambda: ops.subsampled_dct((25, 41), 450, signs=True) @ ops.Wavelet((25, 41)).H,
    "sparse": lambda: ops.as_operator(scipy.sparse.random(500, 1025, 0.03, random_state=0)),
    "pylops": lambda: ops.as_operator(
        pylops.Restriction(1025, RNG.permutation(1025)[:450]) @ pylops.signalprocessing.DCT(1025)
    ),
}


@pytest.mark.parametrize("name", SENSING)
def test_solve_keeps_the_signals_shape(name):
    A = SENSING[name]()
    weights = torch.rand(A.in_shape)
    x = torch.randn(3, *A.in_shape) * (torch.rand(3, *A.in_shape) < 0.2 * weights)
    result = tg.solve(A @ x, A, tg.BernoulliGauss(weights=weights), real=True)
    assert result.x.shape == result.params["weights"].shape == x.shape
    assert tg.nmse_db(result.x, x, len(A.in_shape)).max() < -70


@pytest.mark.skipif(importlib.util.find_spec("deepinv") is None, reason="needs deepinv")
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_deepinv_physics(dtype):
    physics = import_deepinv().physics.CompressedSensing(130, (1, 16, 16), dtype=dtype)
    ops.check_operator(ops.Physics(physics, (1, 16, 16)), dtype=torch.float32)
    x = torch.randn(2, 1, 16, 16, dtype=dtype) * (torch.rand(2, 1, 16, 16) < 0.1)
    assert tg.nmse_db(tg.solve(physics.A(x), physics).x, x, 3).max() < -70


def test_an_inverse_given_as_the_adjoint_is_refused():
    A = ops.Functions(torch.fft.fft, torch.fft.ifft, 16, 16, is_complex=True)
    with pytest.raises(ValueError, match="not the inverse"):
        tg.solve(torch.ones(16), A)


def test_masks_may_be_numbers_and_hide_what_y_holds():
    keep = torch.rand(200) < 0.6
    assert torch.equal(ops.Subsample(keep.byte() * 255).keep, ops.Subsample(keep).keep)
    A, x = ops.Mask(keep) @ ops.DCT(200), torch.randn(200) * (torch.rand(200) < 0.1)
    assert tg.solve(A(x) + ~keep, A, channel=tg.AWGN(1e-8)).expected_nmse_db < -50


def test_a_sparse_matrix_takes_another_pattern_from_a_state_dict():
    first, second = (ops.Sparse.of(scipy.sparse.random(5, 9, 0.4, random_state=s)) for s in (0, 1))
    second.load_state_dict(first.state_dict())
    ops.check_operator(second, first.to_matrix(torch.ones(1).double()))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.MRI(POINTS, MAPS[0].transpose(1, 2, 0)), "coils first"),
        (lambda: ops.MRI(LINES[0], MAPS[0]), "one mask"),
        (lambda: ops.MRI(MAPS[0].real > 0, MAPS[0]), "one mask"),
        (lambda: ops.MRI(LINES), "expand"),
        (lambda: ops.Blocks(REAL[:, :4], (8, 8, 3)), "channels first"),
        (lambda: ops.Convolution(REAL, (6, 6)), "does not fit"),
        (lambda: ops.Blocks(REAL, (8, 8)), "each pixel of a block"),
        (lambda: ops.Wavelet((8, 8), ndim=3), "ndim"),
    ],
)
def test_shapes_that_do_not_fit_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_wavelet_that_was_saved_before_it_had_channels_keeps_its_transform(tmp_path):
    net, y = tg.Unrolled(ops.Wavelet((2, 8, 8), "haar", 1, ndim=3), layers=2), torch.randn(2, 8, 8)
    content = record(net)
    del content["spec"]["arguments"]["A"]["arguments"]["ndim"]
    torch.save(content, tmp_path / "net.pt")
    assert torch.equal(tg.load(tmp_path / "net.pt")(y), net(y))


@pytest.mark.parametrize("name", ["mri coils", "convolution", "blocks", "wavelet channels"])
def test_an_operator_takes_an_array_of_bytes(name):
    A, matrix = OPERATORS[name]()
    x = RNG.integers(256, size=A.in_shape, dtype=np.uint8)
    assert tg.nmse_db(A(x).flatten(), matrix @ x.ravel()) < -100


@pytest.mark.parametrize("shape", [(7, 13), (2, 40, 33), (100,)])
@pytest.mark.parametrize("make", [ops.DCT, lambda shape: ops.Wavelet(shape, "sym4", 2)])
def test_a_transform_is_the_same_by_matrix_and_by_its_fast_algorithm(make, shape, monkeypatch):
    W, x = make(shape), torch.randn(3, *shape, dtype=torch.complex128)
    by_matrix = W(x), W.adjoint(x)
    monkeypatch.setattr("torchgamp.operators.transforms.AxisTransform._by_matrix", lambda *_: False)
    torch.testing.assert_close((W(x), W.adjoint(x)), by_matrix)
