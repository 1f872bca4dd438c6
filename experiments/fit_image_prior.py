"""Learn the constants of `ImagePrior`'s estimate by backprop, on every kind of problem at once."""

import numpy as np
import torch
from jsonargparse import auto_cli

import torchgamp as tg
from experiments.image_problems import KINDS, TRAINING, bundled, random_problem
from torchgamp.priors.image import DEFAULTS


def main(steps: int = 80, layers: int = 12, rate: float = 0.06, seed: int = 0) -> None:
    """Start from the defaults, and print what they become."""
    rng, images = np.random.default_rng(seed), [bundled(name) for name in TRAINING]
    learned = {name: tg.Learn(start) for name, start in DEFAULTS.items() if "error" not in name}
    net = tg.Unrolled(None, tg.ImagePrior(**learned), layers=layers)
    optimizer = torch.optim.Adam(net.parameters(), rate, betas=(0.8, 0.95))
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for _ in range(steps):
        gradients = []
        for kind in KINDS:
            y, A, x = random_problem(kind, images, rng)
            loss = (net(y, A) - x).abs().square().mean().log()
            gradient = torch.stack(torch.autograd.grad(loss, list(net.parameters())))
            # A phantom near exact recovery would otherwise outweigh all the photographs.
            gradients.append(gradient / (gradient.norm() / 0.2).clamp_min(1))
        for parameter, gradient in zip(net.parameters(), sum(gradients), strict=True):
            parameter.grad = gradient
        optimizer.step()
        schedule.step()
    print({name: float(f"{value:.3g}") for name, value in net.learned().items()})


if __name__ == "__main__":
    auto_cli(main)
