"""The speed benchmark: default calls, set-up included, interleaved with the peers."""

import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import torch
from jsonargparse import auto_cli
from torch import Tensor

import torchgamp as tg
from experiments import images, peers
from experiments.report import header, row
from experiments.timing import Call, median_seconds, operator_share, peak_megabytes, seconds
from torchgamp import operators as ops
from torchgamp.analysis import Grid, phase_transition
from torchgamp.matrices import FAMILIES
from torchgamp.problems import (
    Synthetic,
    add_noise,
    generator_for,
    paper_weights,
    sparse_signals,
    synthetic,
)

SEED = 2031
# n, the density or None for the paper's weights with τ = 0.5, and the batch.
ROWS = [
    (1000, None, 256),
    (700, 0.1, 256),
    (256, 0.04, 4096),
    (1000, None, 1),
    (700, 0.1, 1),
    (4096, 0.02, 1),
    (8192, None, 1),
]


def milliseconds(value: float) -> str:
    return f"{1e3 * value:.3g}" if value < 1 else f"{1e3 * value:,.0f}"


def against_peers(device: str) -> None:
    header("n", "Density", "Batch", "ms a signal", "dB", "Fastest peer", "ms", "dB", "Speed-up")
    for n, density, batch in ROWS:
        weights = paper_weights(n) if density is None else None
        chances = torch.full((n,), density) if weights is None else 0.5 * weights
        p = synthetic(n // 2, chances, max(batch, 16 if n < 2000 else 4), seed=SEED)
        solver = partial(tg.solve, A=p.A.to(device), prior=tg.BernoulliGauss(weights=weights))
        batches = p.y.to(device).split(batch)
        calls = {"ours": lambda solver=solver, batches=batches: [solver(y).x for y in batches]}
        errors = {"ours": tg.nmse_db(torch.cat(calls["ours"]()), p.x).median().item()}
        for name, (call, estimates) in rivals(p, batch, weights).items():
            calls[name], errors[name] = call, tg.nmse_db(estimates, p.x).median().item()
        times = {name: value / len(p.y) for name, value in median_seconds(calls).items()}
        ours, peer = times.pop("ours"), min(times, key=times.__getitem__)
        cells = milliseconds(ours), errors["ours"], peer, milliseconds(times[peer]), errors[peer]
        row(n, str(density or "Weights"), batch, *cells, f"{times[peer] / ours:.2f}×")


def rivals(p: Synthetic, batch: int, weights: Tensor | None) -> dict[str, tuple[Call, Any]]:
    """Each peer that could be the fastest, with its estimates. Only SPAMS takes a batch."""
    norms, k = p.A.norm(dim=0), (p.x != 0).sum().item() / len(p.x)
    y, A, unit = p.y.numpy(), p.A.numpy(), np.asfortranarray(p.A / norms)
    parts = list(zip(p.y.split(batch), p.noise_var.split(batch), strict=True))

    def spams() -> list:
        return [peers.spams_omp(y.numpy(), unit, var.mean().item(), k) for y, var in parts]

    def omp() -> np.ndarray:
        return np.stack([peers.omp(one.numpy()[0], unit, var.item()) for one, var in parts])

    def magni() -> np.ndarray:
        return np.stack([peers.magni(one, A, weights.numpy()) for one in y])

    found = {}
    if A.shape[1] < 8000:  # beyond which OMP takes many seconds
        found["SPAMS"] = spams, scipy.sparse.hstack(spams()).toarray().T / norms.numpy()
    if batch == 1 and A.shape[1] < 8000:
        found["scikit-learn"] = omp, omp() / norms.numpy()
    if batch == 1 and weights is not None:
        found["magni"] = magni, magni()
    return found


def inpainting(device: str) -> None:
    header("256×256 from 25% of the pixels", "ms", "PSNR")
    image = images.sample("camera")
    mask = np.random.default_rng(SEED).random(image.shape) < 0.25
    methods = {"torchgamp": images.ours, "biharmonic": images.biharmonic, "SPGL1": images.spgl1}
    calls = {name: partial(method, image, mask) for name, method in methods.items()}
    for name, value in median_seconds(calls, 3).items():
        row(name, milliseconds(value), images.psnr(calls[name](), image))


def solving(
    label: str, A: Any, batch: int, device: str, distort: Callable = lambda y: y, **options: Any
) -> None:
    """One row for `solve`, on signals of density 0.1 at 40 dB."""
    A, generator = A.to(device), generator_for(SEED)
    operator = ops.as_operator(A)
    is_complex = operator.is_complex and not options.get("real")
    x = sparse_signals(
        torch.full((operator.n,), 0.1),
        batch,
        generator,
        torch.complex64 if is_complex else torch.float32,
    )
    x = (x.abs() if "NonNegative" in label else x).to(device)
    y = distort(add_noise(operator.matvec(x), 40, generator)[0])

    def call() -> tg.Result:  # a new view of A each time, so that no decomposition is reused
        return tg.solve(y, A.view_as(A) if isinstance(A, torch.Tensor) else A, **options)

    result = call()
    time, iterations = (
        median_seconds({label: call}, 3)[label],
        result.iterations.float().mean().item(),
    )
    error = tg.nmse_db(result.x.flatten(1), x).nanmedian().item()
    row(
        label,
        operator.n,
        batch,
        milliseconds(time),
        round(iterations),
        error,
        round(peak_megabytes(call, device)),
        f"{operator_share(call):.0%}",
    )


def features(device: str) -> None:
    header("Feature", "n", "Batch", "ms", "Iterations", "dB", "Peak MB", "In operator")
    run = partial(solving, device=device)

    def dense(name: str, n: int) -> torch.Tensor:
        return FAMILIES[name](n // 2, n, generator_for(SEED, n))

    for n, batch in ((64, 1), (64, 4096), (700, 1), (700, 30), (700, 4096), (7000, 1), (7000, 30)):
        run("Gaussian matrix", dense("gaussian", n), batch)
    A, edges = dense("gaussian", 700), torch.linspace(-1, 1, 15, device=device)
    cases: dict[str, dict[str, Any]] = {
        "complex": {"A": dense("complex_gaussian", 700)},
        "condition number 100": {"A": dense("condition_100", 700)},
        "AR(1) columns": {"A": dense("correlated", 700)},
        "Laplace": {"prior": tg.SpikeSlab(tg.Laplace())},
        "GaussianMixture": {"prior": tg.SpikeSlab(tg.GaussianMixture())},
        "NonNegative": {"prior": tg.SpikeSlab(tg.NonNegative())},
        "Smooth": {"prior": tg.BernoulliGauss(weights=tg.EM(pool=tg.Smooth()))},
        "Groups": {
            "prior": tg.BernoulliGauss(weights=tg.EM(pool=tg.Groups(torch.arange(700) // 50)))
        },
        "Quantized": {
            "channel": tg.Quantized(edges),
            "distort": lambda y: torch.bucketize(y, edges),
        },
        "Outliers": {"channel": tg.Outliers()},
        "Likelihood": {"channel": tg.Likelihood(lambda y, z: -(y - z).square() / 4e-5)},
    }
    for label, options in cases.items():
        for batch in (1, 30):
            run(label, **{"A": A, "batch": batch} | options)
    for side in (100, 316, 1024):
        shape, n = (side, side), side**2
        run("subsampled DCT", ops.subsampled_dct(shape, n // 2), 1)
        run("subsampled Fourier", ops.subsampled_fourier(shape, n // 2), 1)
        run("the same, real x", ops.subsampled_fourier(shape, n // 4), 1, real=True)
        run(
            "DCT rows @ wavelets",
            ops.subsampled_dct(shape, n // 2, signs=True) @ ops.Wavelet(shape).H,
            1,
        )
        rng = np.random.default_rng(SEED)
        sparse = scipy.sparse.random_array(
            (n // 2, n), density=32 / n, rng=rng, dtype=np.float32, data_sampler=rng.standard_normal
        )
        if side < 1000:
            run("sparse, 16 per column", ops.as_operator(sparse), 1)
    for power in (16, 19, 22):
        run("1-D subsampled DCT", ops.subsampled_dct(2**power, 2 ** (power - 1), signs=True), 1)


def networks(device: str) -> None:
    header("Unrolled, 10 layers", "n", "Batch", "Forward, ms", "Training step, ms", "Ratio")
    for algorithm in ("gamp", "vamp"):
        for n, batch in ((64, 1), (500, 128), (2000, 512)):
            y, A, x, _ = (
                t.to(device) for t in synthetic(n // 2, torch.full((n,), 0.1), batch, seed=SEED)
            )
            prior = tg.BernoulliGauss(1.0, 0.0, tg.Learn(1.0), tg.Learn(torch.full((n,), 0.2)))
            net = tg.Unrolled(A, prior, tg.AWGN(tg.Learn(1e-3)), 10, algorithm)
            optimizer = torch.optim.Adam(net.parameters())

            def step(net=net, optimizer=optimizer, y=y, x=x) -> None:
                optimizer.zero_grad()
                tg.nmse_db(net(y), x, 2).backward()
                optimizer.step()

            forward, training = median_seconds(
                {"forward": torch.no_grad()(partial(net, y)), "step": step}, 3
            ).values()
            row(
                algorithm,
                n,
                batch,
                milliseconds(forward),
                milliseconds(training),
                training / forward,
            )


def interfaces(device: str) -> None:
    header("Call", "Seconds")
    p = synthetic(500, 0.5 * paper_weights(1000), 256, seed=SEED)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder) / "a.npz", A=p.A, y=p.y)
        commands = {
            "import torch": ["-c", "import torch"],
            "import torchgamp": ["-c", "import torchgamp"],
            "torchgamp --help": ["-m", "torchgamp", "--help"],
            "torchgamp demo": ["-m", "torchgamp", "demo", f"--out={folder}/demo.png"],
            "torchgamp solve, 256 signals": [
                "-m",
                "torchgamp",
                "solve",
                f"{folder}/a.npz",
                f"--out={folder}/x.npz",
            ],
        }
        run = partial(subprocess.run, capture_output=True, check=True)
        calls = {
            name: partial(run, [sys.executable, *arguments]) for name, arguments in commands.items()
        }
        for name, value in median_seconds(calls).items():
            row(f"`{name}`", f"{value:.2f}")
    sweep = partial(
        phase_transition,
        Grid(deltas=[0.45], seed=SEED),
        ["weighted"],
        device=device,
        progress=False,
    )
    row("One column of a sweep: 500 signals, n = 1000", f"{seconds(sweep):.2f}")


def compiled(device: str) -> None:
    header("n", "Batch", "Algorithm", "Eager, ms", "compile=True, ms", "Speed-up", "First call, s")
    for n, batch, algorithm in (
        *[(1000, batch, name) for name in ("auto", "vamp") for batch in (1, 256)],
        (256, 4096, "auto"),
        (8192, 1, "auto"),
    ):
        p = synthetic(n // 2, torch.full((n,), 0.1), batch, seed=SEED)
        call = partial(tg.solve, p.y.to(device), p.A.to(device), algorithm=algorithm)
        first = seconds(partial(call, compile=True))
        eager, fused = median_seconds({"": call, "fused": partial(call, compile=True)}).values()
        times = milliseconds(eager), milliseconds(fused), f"{eager / fused:.2f}×"
        row(n, batch, algorithm, *times, first)


def main(only: str = "", device: str = "cpu") -> None:
    """Run each section whose name contains `only`. Peers always run on the CPU."""
    warnings.simplefilter("ignore")
    for section in (against_peers, inpainting, features, networks, interfaces, compiled):
        if only in section.__name__:
            section(device)


if __name__ == "__main__":
    auto_cli(main)
