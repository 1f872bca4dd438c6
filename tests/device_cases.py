"""One small problem for each feature, built on any device."""

import scipy.sparse
import torch

import torchgamp as tg
from tests.helpers import problem
from torchgamp import operators as ops
from torchgamp.matrices import FAMILIES
from torchgamp.problems import generator_for, mimo, qam

BG = tg.BernoulliGauss


def sparse(device, A=None, batch=3, distort=lambda y: y, size=abs, **options):
    """y and A for signals of density 0.08 at 40 dB, and the options."""
    p = problem(batch, 60, 100, 0.08)
    A = p.A if A is None else A
    y = ops.as_operator(A).matvec(size(p.x).cpu())
    y = y + 0.003 * torch.randn(y.shape, dtype=y.dtype, generator=generator_for(1), device="cpu")
    return distort(y).to(device), A.to(device), options


def matrix(name, m=60):
    return FAMILIES[name](m, 100, generator_for(2))


def image(device, make, dtype=torch.float32):
    generator = generator_for(3)
    x = torch.randn(3, 16, 16, dtype=dtype, generator=generator).cumsum(1).cumsum(2)
    A = make(lambda *shape, **options: torch.rand(shape, generator=generator, **options))
    return A(x).to(device), A.to(device), {"prior": tg.ImagePrior()}


def learned(device, make):
    return *image(device, make)[:2], {"prior": tg.Denoiser.pretrained().to(device)}


def symbols(device, m, n):
    y, A, _, _ = mimo(qam(4), m, n, 3, generator=generator_for(4))
    return y.to(device), A.to(device), {"prior": tg.Alphabet(qam(4))}


def enumerable(device):
    y, A, _, _ = problem(3, 6, 8, 0.2)
    return y.to(device), A.to(device), {"prior": BG(0.2, 0.0, 1.0), "channel": tg.AWGN(1e-3)}


def csr():
    return ops.as_operator(scipy.sparse.csr_array((matrix("gaussian") * matrix("binary")).numpy()))


def functions(device):
    A = ops.subsampled_dct(100, 60).to(device)
    y, _, _ = sparse(device, ops.subsampled_dct(100, 60))
    return y, ops.Functions(A.forward, A.adjoint, 100, 60), {}


EDGES, WEIGHTS = torch.linspace(-1, 1, 31), torch.linspace(0.3, 1, 100)
CASES = {
    "default": sparse,
    "one signal": lambda d: sparse(d, batch=1),
    "history": lambda d: sparse(d, history=True),
    "complex": lambda d: sparse(d, matrix("complex_gaussian")),
    "real x": lambda d: sparse(d, matrix("complex_gaussian", 30), real=True),
    "ill-conditioned": lambda d: sparse(d, matrix("condition_15")),
    "sampled": lambda d: sparse(d, matrix("correlated", 80), batch=1),
    "enumerated": enumerable,
    "a matrix each": lambda d: sparse(d, matrix("gaussian", 180).view(3, 60, 100) * 3**0.5),
    "gamp by entry": lambda d: sparse(d, algorithm="gamp", variance="entry"),
    "vamp by entry": lambda d: sparse(d, algorithm="vamp", variance="entry"),
    "blocks of rows": lambda d: sparse(d, blocks=3),
    "sbl": lambda d: sparse(d, algorithm="sbl"),
    "amp": lambda d: sparse(d, algorithm="amp"),
    "weights": lambda d: sparse(d, prior=BG(weights=WEIGHTS)),
    "calibrated": lambda d: sparse(d, prior=BG(weights=WEIGHTS, support=tg.Calibrated())),
    "smooth": lambda d: sparse(d, prior=BG(weights=tg.EM(pool=tg.Smooth()))),
    "groups": lambda d: sparse(d, prior=BG(weights=tg.EM(pool=tg.Groups([0, 1] * 50)))),
    "shared": lambda d: sparse(d, batch=16, prior=BG(weights=tg.EM(pool=tg.Shared()))),
    "markov": lambda d: sparse(d, prior=BG(support=tg.Markov(shape=(10, 10)))),
    "joint": lambda d: sparse(d, prior=BG(support=tg.Joint())),
    "laplace": lambda d: sparse(d, prior=tg.SpikeSlab(tg.Laplace())),
    "mixture": lambda d: sparse(d, prior=tg.SpikeSlab(tg.GaussianMixture())),
    "non-negative": lambda d: sparse(d, prior=tg.SpikeSlab(tg.NonNegative())),
    "shipped denoiser": lambda d: learned(d, lambda rand: ops.Blocks(rand(20, 64) - 0.5, (16, 16))),
    "shipped denoiser, MRI": lambda d: learned(d, lambda rand: ops.MRI(rand(16, 16) < 0.6)),
    "denoiser": lambda d: sparse(d, prior=tg.Denoiser(lambda r, s: (r - s).relu())),
    "outliers": lambda d: sparse(d, channel=tg.Outliers()),
    "quantized": lambda d: sparse(
        d, channel=tg.Quantized(EDGES), distort=lambda y: torch.bucketize(y, EDGES)
    ),
    "logistic": lambda d: sparse(
        d,
        matrix("gaussian", 400),
        channel=tg.Logistic(),
        distort=lambda y: y > 0,
        prior=BG(var=1e3),
    ),
    "magnitude": lambda d: sparse(
        d, matrix("gaussian", 300), channel=tg.Magnitude(), distort=abs, prior=BG(mean=0.8)
    ),
    "likelihood": lambda d: sparse(d, channel=tg.Likelihood(lambda y, z: (y - z) ** 2 / -2e-5)),
    "k-best": lambda d: symbols(d, 8, 8),
    "alphabet": lambda d: symbols(d, 90, 70),
    "sparse matrix": lambda d: sparse(d, csr()),
    "sparse matrix, gamp": lambda d: sparse(d, csr(), 1, algorithm="gamp", damping=0.8),
    "dct": lambda d: sparse(d, ops.subsampled_dct(100, 60, signs=True)),
    "fourier": lambda d: sparse(d, ops.subsampled_fourier(100, 30), real=True),
    "wavelet": lambda d: sparse(d, ops.subsampled_dct(100, 60, True) @ ops.Wavelet(100).H),
    "functions": functions,
    "mri": lambda d: image(
        d, lambda rand: ops.MRI(rand(16, 16) < 0.6, rand(2, 16, 16, dtype=torch.cfloat))
    ),
    "blur": lambda d: image(d, lambda rand: ops.Convolution(rand(3, 3), (3, 16, 16))),
    "blocks": lambda d: image(d, lambda rand: ops.Blocks(rand(30, 64), (16, 16))),
    "holes": lambda d: image(d, lambda rand: ops.Mask(rand(16, 16) < 0.5)),
}
