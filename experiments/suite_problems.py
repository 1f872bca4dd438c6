"""Seeded random problems of the kinds that people bring. The tests run some of them too."""

from itertools import combinations_with_replacement, count, islice
from types import SimpleNamespace

import numpy as np
import torch

import torchgamp as tg


def ar1(G, rng):
    c = rng.choice([0.5, 0.9, 0.99])
    for j in range(1, G.shape[1]):
        G[:, j] = c * G[:, j - 1] + (1 - c * c) ** 0.5 * G[:, j]
    return G


def common_factor(G, rng):
    c = rng.choice([0.3, 0.9])
    return (1 - c) ** 0.5 * G + c**0.5 * rng.standard_normal((len(G), 1))


def blur(G, rng):
    m, n = G.shape
    width = rng.choice([0.7, 1.5, 3]) * max(1, n / m)
    return np.exp(-0.5 * ((np.linspace(0, n - 1, m)[:, None] - np.arange(n)) / width) ** 2)


def polynomial(G, rng):
    U = rng.uniform(-1, 1, (len(G), rng.choice([2, 4, 8])))
    terms = (t for d in count() for t in combinations_with_replacement(range(U.shape[1]), d))
    return np.stack([U[:, list(t)].prod(1) for t in islice(terms, G.shape[1])], 1)


def one_hot(G, rng):
    (m, n), levels = G.shape, int(rng.choice([2, 4, 10]))
    factors = [np.eye(levels)[rng.integers(levels, size=m)] for _ in range(n // levels + 1)]
    return np.hstack(factors)[:, :n]


def duplicates(G, rng):
    copies = max(1, G.shape[1] // 10)
    return np.c_[G[:, :-copies], G[:, :copies]]


MATRICES = {
    "gauss": lambda G, rng: G,
    "signs": lambda G, rng: np.sign(G),
    "ar1": ar1,
    "common factor": common_factor,
    "blur": blur,
    "polynomial": polynomial,
    "one-hot": one_hot,
    "duplicates": duplicates,
    "intercept": lambda G, rng: np.c_[np.ones(len(G)), G[:, 1:]],
    "uneven": lambda G, rng: G * 10 ** (rng.choice([0.5, 1, 2]) * rng.uniform(-1, 1, G.shape[1])),
    "positive": lambda G, rng: rng.random(G.shape),
    "binary": lambda G, rng: 1.0 * (rng.random(G.shape) < rng.choice([0.1, 0.5])),
}
SIGNALS = [
    "gauss",
    "gauss",
    "gauss",
    "signs",
    "ones",
    "laplace",
    "heavy",
    "wide",
    "positive",
    "compressible",
]
PRIORS = {
    "default": lambda: None,
    "laplace": lambda: tg.SpikeSlab(tg.Laplace()),
    "mixture": lambda: tg.SpikeSlab(tg.GaussianMixture(3)),
    "nonnegative": lambda: tg.SpikeSlab(tg.NonNegative()),
    "smooth": lambda: tg.BernoulliGauss(weights=tg.EM(pool=tg.Smooth())),
}
CHANNELS = ["awgn"] * 12 + ["outliers", "outliers", "quantized", "quantized", "logistic", "poisson"]


def draw(seed, index):
    """What problem `index` is about, and its y, A, x and channel."""
    rng = np.random.default_rng([seed, index])

    def pick(options):
        return options[rng.integers(len(options))]

    m = round(5 * 60 ** rng.random())
    n = min(1000, max(3, round(m / (0.05 * 60 ** rng.random()))))
    k = max(1, round(min(m, n) * 0.02 * 30 ** rng.random()))
    about = SimpleNamespace(
        index=index, m=m, n=n, k=k, matrix=pick(list(MATRICES)), signal=pick(SIGNALS),
        prior=pick(["default"] * 5 + list(PRIORS)), channel=pick(CHANNELS),
        snr=pick([0, 10, 20, 30, 40, 60, np.inf]), dtype=pick(["float32", "float64"]),
    )  # fmt: skip
    A, g = MATRICES[about.matrix](rng.standard_normal((m, n)), rng), rng.standard_normal(k)
    A[0, 0] += not A.any()  # a tiny binary matrix may come out empty
    values = {
        "signs": np.sign(g), "ones": np.ones(k), "laplace": rng.laplace(size=k), "positive": abs(g),
        "heavy": rng.standard_t(1.5, k), "wide": np.sign(g) * 10 ** rng.uniform(-2, 0, k),
    }.get(about.signal, g)  # fmt: skip
    x = np.zeros(n)
    x[rng.choice(n, k, replace=False)] = values
    if about.signal == "compressible":
        x += 0.003 * rng.standard_normal(n)
    x = abs(x) if about.prior == "nonnegative" else x

    z = A @ x
    rms = np.sqrt(np.mean(z**2)) or 1.0
    y, channel = z + rms * 10 ** (-about.snr / 20) * rng.standard_normal(m), None
    if about.channel == "outliers":
        y, channel = y + (rng.random(m) < 0.05) * 5 * rms * rng.standard_normal(m), tg.Outliers()
    elif about.channel == "quantized":
        edges = z.mean() + (z.std() + 0.01 * rms) * np.linspace(-2, 2, pick([3, 7, 15]))
        y, channel = np.searchsorted(edges, y), tg.Quantized(torch.tensor(edges))
    elif about.channel == "logistic":
        A = A * 4 / rms
        y = rng.random(m) < 1 / (1 + np.exp(-A @ x))
        channel = tg.Likelihood(lambda y, z: y * z - torch.nn.functional.softplus(z))
    elif about.channel == "poisson":
        A = A * 2 / (abs(z).max() or 1)
        y = rng.poisson(np.exp(A @ x + 3))
        channel = tg.Likelihood(lambda y, z: y * z - torch.exp(z + 3))
    return about, y.astype(about.dtype), A.astype(about.dtype), x, channel
