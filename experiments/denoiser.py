"""The shipped denoiser with no option set: Set11, its time, its stability, and other operators."""

import warnings
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from jsonargparse import auto_cli
from torch import Tensor, nn

import torchgamp as tg
from experiments import image_problems as problems
from experiments import imaging
from experiments.report import header, row
from experiments.timing import median_seconds
from torchgamp.operators import MRI, Blocks

Data = dict[str, Tensor]


def padded(image: Tensor) -> Tensor:
    """As ISTA-Net+ pads it."""
    return nn.functional.pad(image, (0, 33 - image.shape[1] % 33, 0, 33 - image.shape[0] % 33))


def psnr(estimate: Tensor, image: Tensor) -> float:
    cropped = estimate[: image.shape[0], : image.shape[1]].clamp(0, 1)
    return float(-10 * (cropped - image).square().mean().log10())


def ista_net_plus() -> nn.Module:
    """Its convolutions alone, with random weights."""
    widths = [(1, 32), *[(32, 32)] * 4, (32, 1)]
    phase = [nn.Conv2d(a, b, 3, padding=1, bias=False) for a, b in widths]
    return nn.Sequential(*[step for conv in phase for step in (conv, nn.ReLU())] * 9)


def set11(images: Data, matrices: Data, rng: np.random.Generator) -> None:
    header("Set11", "PSNR", "Iterations", "Largest gap to expected", "Seconds", "ISTA-Net+")
    prior, peer = tg.Denoiser.pretrained(), torch.no_grad()(ista_net_plus())
    for name, matrix in matrices.items():
        figures = []
        for image in images.values():
            x = padded(image)
            A = Blocks(matrix, x.shape)
            ours = partial(tg.solve, A(x), A, prior)
            result, blocks = ours(), torch.rand(x.numel() // 33**2, 1, 33, 33)
            times = median_seconds({"ours": ours, "peer": partial(peer, blocks)}, 1).values()
            gap = abs(float(result.expected_nmse_db) - imaging.error_db(result.x, x))
            figures.append([psnr(result.x, image), int(result.iterations), gap, *times])
        mean, worst = np.mean(figures, 0), np.max(figures, 0)
        row(name, f"{mean[0]:.2f}", mean[1], worst[2], *[f"{value:.2f}" for value in mean[3:]])


def stability(images: Data, matrices: Data, rng: np.random.Generator) -> None:
    header("Measurements", "Noise", "Least PSNR", "Mean", "Converged", "Largest gap to expected")
    prior = tg.Denoiser.pretrained()
    x = torch.stack([problems.resized(image.numpy(), 160) for image in images.values()])
    for ratio in (0.04, 0.1, 0.25, 0.5):
        matrix = torch.tensor(rng.normal(size=(round(ratio * 1089), 1089)) / 33).float()
        A = Blocks(matrix, x.shape[1:])
        for sigma in (0, 0.02):
            y = torch.stack([problems.measure(A, image, sigma, rng) for image in x])
            result = tg.solve(y, A, prior)
            scores = list(map(psnr, result.x, x))
            gap = (result.expected_nmse_db - tg.nmse_db(result.x, x, 2)).abs().max().item()
            cells = min(scores), np.mean(scores), int(result.converged.sum()), gap
            row(f"{ratio:.0%}", str(sigma), *cells)


def operators(images: Data, matrices: Data, rng: np.random.Generator, brain: Data) -> None:
    header("Problem", "Denoiser", "Expected", "ImagePrior", "Seconds")
    prior, cases = tg.Denoiser.pretrained(), []
    for name, A, x, sigma in imaging.standard(brain["reference"], rng):
        cases.append((name, problems.measure(A, x, sigma, rng), A, x))
    coils = MRI(brain["poisson8"], brain["maps"])
    cases.append(("8 coils, brain", brain["kspace"], coils, brain["reference"]))
    for name, y, A, x in cases:
        result, seconds = imaging.timed(tg.solve, y, A, prior)
        errors = [imaging.error_db(r.x, x) for r in (result, tg.solve(y, A, tg.ImagePrior()))]
        row(name, errors[0], float(result.expected_nmse_db), errors[1], seconds)

    header("Kind, on crops of Set11", "Mean gain over ImagePrior", "Least")
    for kind in problems.KINDS:
        gains = []
        for _ in range(6):
            y, A, x = problems.random_problem(kind, [i.numpy() for i in images.values()], rng, 0)
            errors = [imaging.error_db(tg.solve(y, A, p).x, x) for p in (tg.ImagePrior(), prior)]
            gains.append(errors[0] - errors[1])
        row(kind, np.mean(gains), min(gains))


def main(
    data: Path, only: Literal["set11", "stability", "operators"] | None = None, seed: int = 2038
) -> None:
    """`data` is a folder with set11.npz and brain_8coil.npz."""
    warnings.simplefilter("ignore")
    stored = {k: torch.from_numpy(v).float() for k, v in np.load(data / "set11.npz").items()}
    images = {name: value / 255 for name, value in stored.items() if "phi" not in name}
    matrices = {"25%": stored["phi25"], "10%": stored["phi10"]}
    brain = {k: torch.from_numpy(v) for k, v in np.load(data / "brain_8coil.npz").items()}
    parts = {"set11": set11, "stability": stability, "operators": partial(operators, brain=brain)}
    for name, part in parts.items():
        if only in (None, name):
            part(images, matrices, np.random.default_rng(seed))


if __name__ == "__main__":
    auto_cli(main)
