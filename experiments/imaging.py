"""`ImagePrior` beside sigpy and total variation, each of which is given its best weight."""

import resource
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from jsonargparse import auto_cli
from torch import Tensor

import torchgamp as tg
from experiments import image_problems as problems
from experiments import peers
from experiments.report import header, row
from torchgamp._utils.plotting import figure
from torchgamp.operators import MRI, Convolution, Operator
from torchgamp.problems.imaging import gaussian_kernel, variable_density

HELD_OUT = ("moon", "gravel", "horse", "microaneurysms", "logo")


def timed(function: Callable, *arguments: object) -> tuple[object, float]:
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def error_db(estimate: Tensor, x: Tensor) -> float:
    return float(tg.nmse_db(estimate, x, x.ndim))


def tuned(solver: Callable[[float], Tensor], x: Tensor, weight: float) -> Tensor:
    """The best estimate over weights that differ by factors of 2, searched from `weight`."""
    best = solver(weight)
    for factor in (2, 0.5):
        for power in range(1, 9):
            new = solver(weight * factor**power)
            if error_db(new, x) > error_db(best, x) - 0.02:
                break
            best = new
        if power > 1:
            break
    return best


def best_tv(y: Tensor, A: Operator, x: Tensor) -> Tensor:
    return tuned(lambda weight: peers.total_variation(y, A, weight), x, 5e-4)


def coils(brain: dict[str, Tensor]) -> None:
    header("Mask", "torchgamp", "Expected", "sigpy ℓ1", "sigpy TV", "Seconds", "One ℓ1 run")
    y, maps, x = brain["kspace"], brain["maps"], brain["reference"]
    inside = maps.abs().sum(0) > 0
    for name in ("poisson8", "points8", "lines4"):

        def sigpy(weight: float, tv: bool = False, name: str = name) -> Tensor:
            return peers.sigpy_mri(y, brain[name], maps, weight, tv) * inside

        theirs = [error_db(tuned(lambda w, tv=tv: sigpy(w, tv), x, 4e-3), x) for tv in (0, 1)]
        runs = [timed(tg.solve, y, MRI(brain[name], maps), tg.ImagePrior()) for _ in range(3)]
        times = [min(t for _, t in each) for each in (runs, [timed(sigpy, 4e-3) for _ in runs])]
        ours = error_db(runs[0][0].x, x), float(runs[0][0].expected_nmse_db)
        row(name, *ours, *theirs, *[f"{seconds:.2f}" for seconds in times])


def standard(brain: Tensor | None, rng: np.random.Generator) -> Iterator[tuple]:
    """Each problem's name, A, x and the deviation of its noise."""
    camera, phantom = problems.bundled("camera"), problems.bundled("shepp_logan_phantom")
    images = {"phantom": problems.resized(phantom, 256), "camera": problems.resized(camera, 256)}
    for name, x in (images if brain is None else images | {"brain": brain}).items():
        yield f"One coil, {name}", MRI(variable_density(x.shape, 8, 2, rng)), x, 0.002
    blur = Convolution(gaussian_kernel(1.5), (128, 128))
    yield "Deblurring", blur, problems.resized(camera, 128), 0.01
    yield "Single pixel", problems.single_pixel(1024, 64), problems.resized(camera, 64)[None], 0.01
    yield "CT", problems.tomography(20, 64), problems.resized(phantom, 64)[None], 0.002


def against_tv(brain: Tensor | None, rng: np.random.Generator, picture: str) -> None:
    header("Problem", "torchgamp", "Expected", "Total variation", "Seconds", "One TV run")
    panels = []
    for name, A, x, sigma in standard(brain, rng):
        y = problems.measure(A, x, sigma, rng)
        theirs, (result, seconds) = best_tv(y, A, x), timed(tg.solve, y, A, tg.ImagePrior())
        errors = error_db(result.x, x), float(result.expected_nmse_db), error_db(theirs, x)
        row(name, *errors, f"{seconds:.2f}", f"{timed(peers.total_variation, y, A, 1e-3)[1]:.2f}")
        if "brain" not in name:
            panels.append((name, result.x, theirs - x, result.x - x, result.x_var.sqrt()))
    labels = ("torchgamp", "Error of TV", "Error of torchgamp", "Expected error")
    with figure(picture, 4, len(panels), (10, 8)) as axes:
        for column, (name, *images) in enumerate(panels):
            white = 4 * float(images[1].abs().square().mean().sqrt())
            for axis, label, image in zip(axes[column :: len(panels)], labels, images, strict=True):
                axis.imshow(
                    image.abs().squeeze(), "gray", vmin=0, vmax=white if "rror" in label else 1
                )
                axis.set(xticks=[], yticks=[], ylabel="" if column else label)
            axes[column].set(title=name)


def held_out(images: list[np.ndarray], count: int, rng: np.random.Generator) -> None:
    header(
        "Kind",
        "Mean gain over TV",
        "Least",
        "Expected less actual: least",
        "Median",
        "Most",
        "Within 3 dB",
    )
    for kind in problems.KINDS:
        gains, gaps = [], []
        for _ in range(count):
            y, A, x = problems.random_problem(kind, images, rng)
            result = tg.solve(y, A, tg.ImagePrior())
            gains.append(error_db(best_tv(y, A, x), x) - error_db(result.x, x))
            gaps.append(float(result.expected_nmse_db) - error_db(result.x, x))
        figures = np.mean(gains), min(gains), *np.quantile(gaps, [0, 0.5, 1])
        row(
            kind,
            *[f"{value:+.1f}".replace("-", "−") for value in figures],
            sum(abs(gap) <= 3 for gap in gaps),
        )


def scaling(rng: np.random.Generator) -> None:
    header("16 coils", "Seconds", "Iterations", "In products AᴴA", "Peak GB of the process")
    for size in (128, 256, 512):
        x = problems.resized(problems.bundled("camera"), size) * problems.smooth_phase(size, rng)
        A = MRI(variable_density(x.shape, 8, 2, rng), problems.coil_maps(16, size))
        result, seconds = timed(tg.solve, problems.measure(A, x, 0.005, rng), A, tg.ImagePrior())
        product = min(timed(lambda A=A, x=x: A.adjoint(A(x)))[1] for _ in range(5))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        row(f"{size}×{size}", seconds, int(result.iterations), round(seconds / product), peak)


def main(
    data: Path | None = None,
    only: Literal["scaling", "coils", "standard", "held_out"] | None = None,
    seed: int = 2030,
    count: int = 10,
) -> None:
    """Print NMSE in dB. `data` is a folder with brain_8coil.npz and set11.npz."""
    brain, images = {}, [problems.bundled(name) for name in HELD_OUT]
    if data is not None:
        brain = {k: torch.from_numpy(v) for k, v in np.load(data / "brain_8coil.npz").items()}
        images += [v / 255 for k, v in np.load(data / "set11.npz").items() if "phi" not in k]
    parts = {
        "scaling": scaling,  # first, since the peak of memory never falls
        "coils": lambda _: brain and coils(brain),
        "standard": lambda rng: against_tv(brain.get("reference"), rng, "runs/imaging.png"),
        "held_out": lambda rng: held_out(images, count, rng),
    }
    for name, part in parts.items():
        if only in (None, name):
            part(np.random.default_rng(seed))


if __name__ == "__main__":
    auto_cli(main)
