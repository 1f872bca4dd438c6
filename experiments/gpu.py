"""On a GPU: a large batch beside its products, one signal's iterations, and MRI."""

import warnings
from functools import partial

import numpy as np
import torch
from jsonargparse import auto_cli

import torchgamp as tg
from experiments import image_problems
from experiments.report import header, row
from experiments.timing import Call, median_seconds, seconds
from torchgamp.problems import synthetic
from torchgamp.problems.imaging import variable_density


def milliseconds(call: Call) -> float:
    return 1e3 * median_seconds({"": call}, 3)[""]


def large_batch(seed: int, device: str, compile: bool) -> tuple:
    y, A, x, _ = (t.to(device) for t in synthetic(500, torch.full((1000,), 0.1), 4096, seed=seed))
    call = partial(tg.solve, y, A, compile=compile)
    first, result = seconds(call), call()
    passes = round(result.iterations.float().mean().item())
    products = milliseconds(lambda: [(x @ A.T, y @ A) for _ in range(passes)])
    error, time = tg.nmse_db(result.x, x).median().item(), milliseconds(call)
    return "n = 1000, 4096 signals", time, error, first, f"{time / products:.1f}× its products"


def one_signal(seed: int, device: str, compile: bool) -> tuple:
    y, A, x, _ = (t.to(device) for t in synthetic(500, torch.full((1000,), 0.1), 1, seed=seed))
    call = partial(tg.solve, y, A, compile=compile)
    first, error = seconds(call), tg.nmse_db(call().x, x).item()
    short, long = (
        milliseconds(partial(call, algorithm="gamp", tol=0, max_iter=count)) for count in (20, 220)
    )
    each = 1e3 * (long - short) / 200
    return "n = 1000, one signal", milliseconds(call), error, first, f"{each:.0f} µs an iteration"


def mri(seed: int, device: str, compile: bool) -> tuple:
    rng, size = np.random.default_rng(seed), 256
    x = image_problems.resized(image_problems.bundled("camera"), size)
    x = x * image_problems.smooth_phase(size, rng)
    A = tg.operators.MRI(variable_density(x.shape, 8, 2, rng), image_problems.coil_maps(8, size))
    y = image_problems.measure(A, x, 0.005, rng).to(device)
    call = partial(tg.solve, y, A.to(device), tg.ImagePrior(), compile=compile)
    first, result = seconds(call), call()
    error = tg.nmse_db(result.x, x, 2).item()
    return (
        "8-coil MRI, 256×256",
        milliseconds(call),
        error,
        first,
        f"{result.iterations} iterations",
    )


def main(seed: int = 2037, device: str = "cuda", compile: bool = False) -> None:
    warnings.simplefilter("ignore")
    header("Problem", "ms", "dB", "First call, s", "")
    # An iteration of `ImagePrior` takes minutes to compile.
    for problem in (large_batch, one_signal) if compile else (large_batch, one_signal, mri):
        row(*problem(seed, device, compile))


if __name__ == "__main__":
    auto_cli(main)
